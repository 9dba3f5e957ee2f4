"""One request over as many links as it takes, without I/O. docs/protocol.md describes resuming."""

import logging
import time
from collections import deque

from . import pb
from ._multiplexer import (
    DATA,
    ERRORS_CHANNEL,
    EVENT,
    FRAME_COST,
    MAX_DATA_BYTES,
    WINDOW,
    Channel,
    Multiplexer,
    parse,
)
from .errors import InterruptionError, NotFoundError, SpaceError, from_wire, printable
from .results import Output

log = logging.getLogger("space_client")

PATIENCE_SECONDS = 30.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5

_WITH_TOKEN = {"create_session", "branch", "take_snapshot", "rollback"}
_READS = {"inspect_session", "diagnose", "admin_access", "verify_audit"}
_IDEMPOTENT = {"session_call", "change_state", "keep_session", "change_network"}
_STREAMED_READS = {"read_snapshot", "read_audit"}

_END_INPUT = pb.Event(end_input=pb.Done())


class _Moment:
    """By two clocks: one stands still while the host sleeps, and the other can be set back."""

    def __init__(self) -> None:
        self._steady, self._wall = time.monotonic(), time.time()

    def ms_ago(self) -> int:
        """Above zero, and never too few."""
        return int(1000 * max(time.monotonic() - self._steady, time.time() - self._wall)) + 1


class _RecentInput:
    """What the guest may not have received yet."""

    def __init__(self) -> None:
        self._pieces: deque[memoryview] = deque()
        self._start = 0
        self._weight = 0

    def add(self, piece: memoryview) -> None:
        self._pieces.append(piece)
        self._weight += len(piece) + FRAME_COST
        while self._weight > 2 * WINDOW:
            size = len(self._pieces.popleft())
            self._weight -= size + FRAME_COST
            self._start += size

    def since(self, offset: int) -> list[memoryview]:
        missing = []
        skip = max(offset - self._start, 0)
        for piece in self._pieces:
            if skip < len(piece):
                missing.append(piece[skip:])
            skip = max(skip - len(piece), 0)
        return missing


class Exchange:
    """It is over once it has a `reply` or a `failure`. Until then, without a `channel`, it wants
    `open` at the time `retry_at`."""

    def __init__(self, request: pb.Request) -> None:
        self.request = request
        self.kind = request.WhichOneof("kind") or ""
        self.channel: Channel | None = None
        self.retry_at = 0.0
        self.started: pb.Started | None = None
        self.reply: pb.Reply | None = None
        self.failure: SpaceError | None = None
        # Each with the channel that gets its cost back once it is taken.
        self.unread: deque[tuple[Output, Channel]] = deque()
        self.has_input_ended = False

        self._attempts = 0
        self._first_sent = _Moment()
        self._output_offset = request.session_call.request.attach.offset
        self._input = _RecentInput()
        self._input_base = 0  # What others had written before we attached.
        self._is_resuming = False  # Until the new stream's Started says where the input stands.
        self._deferred: list[pb.Event] = []
        self._interrupted_at: float | None = None

    @property
    def is_over(self) -> bool:
        return self.reply is not None or self.failure is not None

    def open(self, link: Multiplexer) -> None:
        if self._attempts == 0:
            self._first_sent = _Moment()
        elif self.kind == "session_call":
            call = self.request.session_call
            asked = call.request
            if asked.HasField("attach"):
                asked.attach.offset = self._output_offset
            elif asked.HasField("exec"):
                asked.exec.offset = self._output_offset
                asked.exec.was_started = self.started is not None
                call.first_sent_ms_ago = 0 if asked.exec.was_started else self._first_sent.ms_ago()
        self.channel = link.open(self.request)
        self._is_resuming = self._attempts > 0
        self._attempts += 1
        if self.has_input_ended and not self._is_resuming:
            self.send_event(_END_INPUT)

    def advance(self, now: float) -> None:
        """Takes in what has arrived."""
        if not (channel := self.channel):
            return
        try:
            while channel.inbox:
                self._accept(channel, *channel.inbox.popleft())
        except SpaceError as error:
            self.interrupt(error, now)
        if self.channel and channel.link.failure:
            self.interrupt(channel.link.failure, now)

    def interrupt(self, cause: SpaceError, now: float) -> None:
        """Prepares the next attempt, or fails with `cause`."""
        if self._interrupted_at is None:
            self._interrupted_at = now
        waited = now - self._interrupted_at
        self._leave()
        is_repeated_remove = self.kind.startswith("remove_") and self._attempts > 1
        if isinstance(cause, NotFoundError) and is_repeated_remove:
            self.reply = pb.Reply(done=pb.Done())
        elif (
            isinstance(cause, InterruptionError)
            and waited < PATIENCE_SECONDS
            and self._can_repeat()
        ):
            self.retry_at = now + min(max(waited / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        else:
            self.fail(cause)

    def fail(self, cause: SpaceError) -> None:
        self._leave()
        if not self.is_over:
            self.failure = cause

    def take(self) -> Output:
        """Lets the node send more. A subscription's output is its Lifecycle messages."""
        output, channel = self.unread.popleft()
        channel.consume(len(output.data) + FRAME_COST)
        return output

    def has_input_room(self) -> bool:
        return self.channel is not None and not self._is_resuming and self.channel.sent < WINDOW

    def send_input(self, data: memoryview) -> memoryview:
        """Sends what there is room for, and returns the rest. The data must not change later."""
        while data and self.channel and self.has_input_room():
            piece, data = data[:MAX_DATA_BYTES], data[MAX_DATA_BYTES:]
            self._input.add(piece)
            self.channel.send(DATA, piece)
        return data

    def end_input(self) -> None:
        if not self.has_input_ended:
            self.has_input_ended = True
            if self.channel and not self._is_resuming:
                self.send_event(_END_INPUT)

    def send_event(self, event: pb.Event) -> None:
        if self.channel and not self._is_resuming:
            self.channel.send(EVENT, event.SerializeToString())
        else:
            self._deferred.append(event)

    def _can_repeat(self) -> bool:
        if self.kind in _STREAMED_READS:
            return self._output_offset == 0
        return (
            self._attempts == 0
            or self.kind in _WITH_TOKEN | _READS | _IDEMPOTENT
            or self.kind.startswith(("list_", "remove_"))
        )

    def _leave(self) -> None:
        if self.channel:
            self.channel.close()
            self.channel = None

    def _accept(self, channel: Channel, kind: int, which: int, payload: bytes) -> None:
        if kind == DATA:
            self._output_offset += len(payload)
            self.unread.append((Output(payload, which == ERRORS_CHANNEL), channel))
        elif kind == EVENT:
            channel.consume(self._accept_event(channel, parse(pb.Event, payload), len(payload)))
        else:
            reply = parse(pb.Reply, payload)
            if reply.HasField("error"):
                raise from_wire(reply.error)
            self.reply = reply
            self.channel = None

    def _accept_event(self, channel: Channel, event: pb.Event, size: int) -> int:
        """Returns how much of its cost is consumed now."""
        match event.WhichOneof("kind"):
            case "started":
                self._on_started(channel, event.started)
            case "lifecycle":
                encoded = event.lifecycle.SerializeToString()
                self.unread.append((Output(encoded), channel))
                return size - len(encoded)
            case "notice":
                log.warning("%s", printable(event.notice))
            case "skipped_bytes":
                self._output_offset += event.skipped_bytes
                log.warning("%d bytes of output have left the log", event.skipped_bytes)
        return size + FRAME_COST

    def _on_started(self, channel: Channel, news: pb.Started) -> None:
        if self.started is None and self.request.session_call.request.HasField("attach"):
            self._input_base = news.input_offset
        self.started = news
        self._interrupted_at = None
        if self._is_resuming:
            self._is_resuming = False
            for piece in self._input.since(news.input_offset - self._input_base):
                channel.send(DATA, piece)
            if self.has_input_ended:
                self.send_event(_END_INPUT)
        while self._deferred:
            self.send_event(self._deferred.pop(0))
