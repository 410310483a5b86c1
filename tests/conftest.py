import os
from importlib.util import find_spec

os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

if not find_spec("tfx"):
    collect_ignore = ["pipeline", "formats", "test_api.py"]

    def pytest_terminal_summary(terminalreporter):
        terminalreporter.write_line("The pipeline's tests were skipped: TFX runs on x86-64 Linux only.")
