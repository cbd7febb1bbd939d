import pytest
from gpus import cpu_work_leaves_cuda_alone  # noqa: F401


@pytest.fixture
def torch_has_the_device(request):
    if request.node.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a torch with CUDA")
