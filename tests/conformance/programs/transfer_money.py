"""Runs in a sandbox: `create` a bank, make COUNT transfers in it, or `audit` it."""

import random
import sqlite3
import sys

bank = sqlite3.connect("/bank.db", timeout=120, isolation_level=None)
if sys.argv[1] == "create":
    bank.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE transfers (account, amount, memo);
        CREATE INDEX by_memo ON transfers (memo);
    """)
elif sys.argv[1] == "audit":
    ((integrity,),) = bank.execute("PRAGMA integrity_check")
    print(integrity, *bank.execute("SELECT sum(amount), count(*) / 2 FROM transfers").fetchone())
else:
    for _ in range(int(sys.argv[1])):
        amount = random.randrange(1000)
        bank.execute("BEGIN IMMEDIATE")
        for row in [("from", -amount), ("to", amount)]:
            bank.execute("INSERT INTO transfers VALUES (?, ?, randomblob(500))", row)
        bank.execute("COMMIT")
        print(flush=True)  # One line for each transfer that is acknowledged.
