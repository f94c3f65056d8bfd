import io
import re
import time

from perturb._parallel import run_tasks
from perturb._progress import aside, progress_bar, share


class Terminal(io.StringIO):
    def isatty(self):
        return True


def wait_for(screen, pattern):
    """The bar redraws itself, with no call from the work."""
    for _ in range(500):
        if re.search(pattern, screen.getvalue()):
            return
        time.sleep(0.01)
    raise AssertionError(screen.getvalue())


def test_nested_parts_share_one_bar_that_gives_the_time_left(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    with progress_bar("starting"):
        wait_for(screen, "0% .* gone: starting")
        with share(0.4, "first"), progress_bar("no second bar"):
            with share(0.5):
                run_tasks(abs, [(1,), (2,)], n_jobs=1)
            with aside("an interruption"):
                wait_for(screen, "20% .* left: an interruption")
            wait_for(screen, "20% .* left: first")
        with share(0.6, "second"):
            wait_for(screen, "40% .* left: second")
    assert "no second bar" not in screen.getvalue()


def test_a_log_gets_no_bar(capsys):
    with progress_bar("anything"), share(0.5), aside("else"):
        pass
    assert not capsys.readouterr().err
