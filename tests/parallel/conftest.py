from tests.support.data_nets import in_scratch_folder  # noqa: F401
