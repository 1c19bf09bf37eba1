"""Hearing what scripts publish."""

import time
from typing import Any

from treadle.stores.listener import Subscription
from treadle.stores.redis.link import hang_up
from treadle.stores.redis.server import REPLY_TIMEOUT

_POLL = 0.5
"""Seconds that it waits for a message at a time."""


class Channel(Subscription):
    def __init__(self, client: Any, name: str) -> None:
        self._pubsub = client.pubsub()
        self._name = name
        self._messages: list[str] = []

    def subscribe(self) -> None:
        self._pubsub.subscribe(self._name)
        self._await("subscribe")

    def unsubscribe(self) -> None:
        self._pubsub.unsubscribe(self._name)
        self._await("unsubscribe")

    def receive(self, seconds: float) -> list[str]:
        if not self._messages:
            self._read(min(seconds, _POLL))
        messages, self._messages = self._messages, []
        return messages

    def ping(self) -> None:
        if self._pubsub.subscribed:
            self._pubsub.ping()
            self._await("pong")

    def interrupt(self) -> None:
        hang_up(getattr(self._pubsub.connection, "_sock", None))

    def close(self) -> None:
        self._pubsub.close()

    def _await(self, reply: str) -> None:
        give_up = time.monotonic() + REPLY_TIMEOUT
        while self._read(_POLL) != reply:
            if time.monotonic() > give_up:
                raise TimeoutError

    def _read(self, seconds: float) -> str | None:
        """Returns the type of what came, and keeps it if it is a message."""
        if not (reply := self._pubsub.get_message(timeout=seconds)):
            return None
        if reply["type"] == "message":
            text = reply["data"]
            self._messages.append(text if isinstance(text, str) else text.decode())
        return str(reply["type"])
