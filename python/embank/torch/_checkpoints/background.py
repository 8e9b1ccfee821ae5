"""A background save on several ranks, each of which must hear how it ends."""

import math
import os
import threading

from embank._pending import Pending
from embank.torch._checkpoints.together import Channel


class SaveOnAllRanks:
    """A `Save` that ends once every rank's `own` has. That is None on a rank with no files."""

    def __init__(self, own: Pending[None] | None, channel: Channel) -> None:
        self.seen = False
        self.pid = os.getpid()
        self._failure: BaseException | None = None
        self._ended = threading.Event()
        self._links = channel.ranks.hold()
        if own is not None:
            own._call.seen = True  # Its failure is told once, as this one's.
        # A daemon, because the client's saves are waited for at exit, unless Ctrl-C ends that.
        threading.Thread(target=self._run, args=(own, channel), daemon=True).start()

    def wait_for(self, seconds: float, /) -> bool:
        if os.getpid() != self.pid:  # A forked child lacks the thread.
            return True
        return self._ended.wait(None if seconds == math.inf else seconds)

    def raise_failure(self) -> None:
        self.seen = True
        if self._failure is not None:
            raise self._failure

    def give_up(self) -> None:
        """Its thread does not keep the process from ending."""

    def _run(self, own: Pending[None] | None, channel: Channel) -> None:
        try:
            with channel.sharing_failure():
                if own is not None:
                    own.result()
            channel.finish()
        except BaseException as error:
            self._failure = error
        finally:
            self._links = None
            self._ended.set()
