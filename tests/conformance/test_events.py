"""`space events`."""

import json

from harness.waiting import eventually

OTHER_TENANT = 61001


def subscribe(space):
    """Returns a function that reads the next event."""
    client = space.start("events", "--json")
    assert b"listening" in client.stderr.readline()
    return lambda: json.loads(client.stdout.readline())


def read_through(next_event, kind, session):
    events = [next_event()]
    while (events[-1]["event"], events[-1]["session"]) != (kind, session.id):
        events.append(next_event())
    return [(event["event"], event["session"], event["snapshot"]) for event in events]


def test_every_subscriber_hears_a_sessions_life_in_order(start_node):
    node = start_node()
    space = node.space
    subscribers = [subscribe(space) for _ in range(2)]
    session = space.create()
    for command in ["pause", "resume", "suspend", "resume"]:
        session.do(command).text()
    snapshot = session.snapshot()
    session.do("rollback", snapshot).text()
    child = space.branch(snapshot)
    space("rm", snapshot).text()
    session.remove()
    first, second = (read_through(each, "removed", session) for each in subscribers)
    assert first == second
    changes = ["created", "paused", "resumed", "suspended", "resumed", "rolled_back", "removed"]
    assert [k for k, who, _ in first if who == session.id and "snapshot" not in k] == changes
    assert [(kind, who) for kind, who, which in first if which == snapshot] == [
        ("snapshot_taken", session.id),
        ("rolled_back", session.id),
        ("created", child.id),
        ("snapshot_removed", session.id),
    ]


def test_an_event_that_nobody_asked_for_says_why(start_node):
    space = start_node({"snapshots.interval": "100ms", "snapshots.idle": "200ms"}).space
    next_event = subscribe(space)
    space.create()
    assert "idle" in next(e for e in iter(next_event, None) if e["event"] == "suspended")["detail"]


def test_a_subscriber_hears_nothing_of_another_tenant(start_node):
    node = start_node({"access.users": [OTHER_TENANT]})
    other = node.space.as_user(OTHER_TENANT)
    next_event = subscribe(other)
    hidden = node.space.create()
    hidden.snapshot()
    hidden.remove()
    own = other.create()
    assert read_through(next_event, "created", own) == [("created", own.id, None)]


def test_a_feed_goes_with_its_client(start_node):
    node = start_node()
    subscribe(node.space)
    assert node.actors("event-feed")
    node.remove_sessions()
    eventually(lambda: not node.actors("event-feed"), "the feed to end")
    assert node.space.create().answers()
