"""A frozen copy in another cluster, which is kept fresh."""

from embank import _files, _native
from embank._connection import Connection


class Mirror:
    """From `Table.mirror`. It follows the table's name through restores. Threads may share it."""

    def __init__(self, source: Connection, native: _native.Mirror) -> None:
        self._source, self._native = source, native

    @property
    def was_taken_over(self) -> bool:
        """Whether a newer mirror has the copy now, so that every `sync` fails."""
        return self._native.was_taken_over

    def sync(self, *, progress: bool | None = None) -> int:
        """Sends what has changed, and returns how many rows it wrote or removed.

        The first sends every row, and the table appears once it is whole. It waits for the source
        client's background writes. After a failure it can be called again.

        Args:
            progress: Whether to show a bar; by default, on a terminal.
        """
        self._source.flush()
        with _files.progress_bar("mirroring", " rows", progress) as show:
            return self._native.sync(show)
