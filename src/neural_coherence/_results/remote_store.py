"""A stored result at a URL. SQLite needs a file, so it works on a copy."""

import time
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path

from neural_coherence._copies import download, place_for, put, upload
from neural_coherence._files import check_writable
from neural_coherence._results.entries import Arrays, Entry, Header
from neural_coherence._results.store import Store
from neural_coherence._settings import AnyPath
from neural_coherence._urls import TransferError, Url, as_path, url_of

SECONDS_BETWEEN_UPLOADS = 60


def store_at(given: AnyPath) -> Store:
    """For a file or a URL that the user named."""
    if (url := url_of(path := as_path(given))) is None:
        return Store(path)
    check_writable(path)
    return _RemoteStore(url)


def readable(given: AnyPath) -> Path:
    """The file itself, or a copy of what is at the URL, if anything is."""
    if (url := url_of(path := as_path(given))) is None:
        return path
    local = place_for(url)
    download([(url, local)] * url.is_file())
    return local


class _RemoteStore(Store):
    """Sent back when it is closed, and now and then before, so that a killed sweep resumes."""

    def __init__(self, url: Url) -> None:
        self._url, self._copy = url, readable(url)
        self._is_unsent, self._sent_at = False, time.monotonic()
        super().__init__(self._copy)

    def write(self, header: Header, entries: Sequence[Entry], known: Container[str | None] = ()) -> None:
        super().write(header, entries, known)
        self._is_unsent = True
        if time.monotonic() - self._sent_at >= SECONDS_BETWEEN_UPLOADS:
            with suppress(TransferError):  # closing tries again
                put(self._copy, self._url)
                self._is_unsent = False
            self._sent_at = time.monotonic()

    def amend(self, key: str, arrays: Arrays) -> None:
        super().amend(key, arrays)
        self._is_unsent = True

    def close(self) -> None:
        super().close()
        if self._is_unsent:
            upload(self._copy, self._url)
            self._is_unsent = False
