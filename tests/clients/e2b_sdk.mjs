// E2B's JavaScript SDKs against the node that the environment names. test_e2b.py runs it.
import assert from "node:assert/strict";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { CommandExitError, FileNotFoundError, Sandbox } from "e2b";

const metadata = { "job & more": "50% é+" };
const sandbox = await Sandbox.create({ metadata, envs: { A: "b" }, timeoutMs: 200_000 });
const listed = await Sandbox.list({ query: { metadata, state: ["running", "paused"] } }).nextItems();
assert.deepEqual(listed.map((each) => [each.sandboxId, each.metadata]), [[sandbox.sandboxId, metadata]]);

assert.equal((await sandbox.commands.run("echo $A")).stdout, "b\n");
await assert.rejects(sandbox.commands.run("exit 3"), (e) => e instanceof CommandExitError && e.exitCode === 3);
const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
await sandbox.commands.sendStdin(cat.pid, "input");
await sandbox.commands.closeStdin(cat.pid);
assert.equal((await cat.wait()).stdout, "input");

let screen = "";
const onData = (data) => (screen += Buffer.from(data));
const terminal = await sandbox.pty.create({ cols: 99, rows: 33, onData });
await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(screen, /33 99/);

let onEvent;
const event = new Promise((resolve) => (onEvent = resolve));
const watch = await sandbox.files.watchDir("/srv", onEvent);
await sandbox.files.write([{ path: "/srv/a é", data: "one" }, { path: "b", data: "" }]);
assert.deepEqual([(await event).name, (await event).type], ["a é", "create"]);
await watch.stop();
assert.equal(await sandbox.files.read("b"), "");
assert.deepEqual((await sandbox.files.list("/srv")).map((each) => [each.name, each.size]), [["a é", 3]]);
assert.equal(await (await fetch(await sandbox.downloadUrl("/srv/a é"))).text(), "one");
await assert.rejects(sandbox.files.read("missing"), FileNotFoundError);

await sandbox.pause();
assert.equal(await sandbox.isRunning(), false);
const interpreter = await Interpreter.connect(sandbox.sandboxId);
const context = await interpreter.createCodeContext({ cwd: "/srv" });
const execution = await interpreter.runCode("print('hi'); open('a é').read()", { context });
assert.deepEqual([execution.logs.stdout, execution.text], [["hi\n"], "one"]);
assert.equal((await interpreter.runCode("1 / 0")).error.name, "ZeroDivisionError");

await sandbox.kill();
assert.equal(await sandbox.isRunning(), false);
console.log("done");
