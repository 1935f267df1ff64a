"""Lines of JSON over a socket, some with a file descriptor.

This is the other end of `hone-sandbox`'s `Channel`.
"""

import json
import socket
from collections import deque
from typing import Any

Json = Any


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._unread = bytearray()
        self._descriptors: deque[int] = deque()

    def receive(self) -> Json:
        """Returns the next message, or None once the other end is gone."""
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1 << 16, 1)
            if not data:
                return None
            self._unread += data
            self._descriptors += descriptors
        message = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        return message

    def take_descriptor(self) -> int:
        return self._descriptors.popleft()

    def send(self, message: Json) -> None:
        line = json.dumps(message, allow_nan=False, ensure_ascii=False) + "\n"
        self._socket.sendall(line.encode(errors="replace"))

    def close(self) -> None:
        self._socket.close()
