"""The default thread count."""

from featpress import _core
from featpress._arrays import resolve_threads


def test_default_is_the_core_count_that_the_cpu_quota_allows(monkeypatch):
    monkeypatch.setattr(_core, "count_usable_cores", lambda: 37)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (resolve_threads(None), resolve_threads(50)) == (37, 50)
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    assert resolve_threads(None) == 3
