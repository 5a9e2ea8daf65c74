from tests.cli.conftest import _work_in_tmp_path, caffe  # noqa: F401
