"""scripts/jobs.sh, on which every check's verdict depends."""

import signal
import subprocess
from pathlib import Path

SCRIPTS = Path(__file__).parents[1] / "scripts"


def start(folder, jobs):
    script = f"""
        set -euo pipefail
        source "$0/common.sh"
        source "$0/jobs.sh"
        {jobs}
        run_jobs logs
    """
    return subprocess.Popen(
        ["env", "--default-signal=INT", "bash", "-c", script, SCRIPTS],
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
    )


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_jobs_run_side_by_side_and_after_what_they_need(tmp_path):
    run = start(
        tmp_path,
        """
        mkfifo pipe
        job writer build; job_writer() { echo word >pipe; }
        job reader test; job_reader() { cat pipe >read; }
        job last test writer reader; job_last() { cp read copied; }
        job unwanted test; job_unwanted() { false; }
        want_jobs last
        """,
    )
    assert run.wait() == 0, run.stderr.read()
    assert (tmp_path / "copied").read_text() == "word\n"


def test_a_failure_is_shown_and_stops_only_what_needs_the_job(tmp_path):
    run = start(
        tmp_path,
        """
        job broken build; job_broken() { echo the cause; false; touch went_on; }
        job needy test broken; job_needy() { touch needy; }
        job other build; job_other() { touch other; }
        want_jobs needy other
        """,
    )
    output = run.communicate()[1]
    assert run.returncode == 1
    assert "the cause" in output and "what they need failed: needy" in output
    assert {path.name for path in tmp_path.iterdir()} == {"logs", "other"}


def test_a_signal_ends_every_process_of_a_running_job(tmp_path):
    subprocess.run(["mkfifo", tmp_path / "pid"], check=True)
    run = start(
        tmp_path,
        """
        job long test; job_long() { sh -c 'echo $$ >pid; exec sleep 200'; }
        want_jobs long
        """,
    )
    pid = int((tmp_path / "pid").read_text())
    run.send_signal(signal.SIGTERM)
    assert run.wait() != 0
    assert not is_running(pid)
