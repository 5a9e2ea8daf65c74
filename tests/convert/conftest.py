from tests.cli.conftest import _work_in_tmp_path, caffe, gpu_flags  # noqa: F401
