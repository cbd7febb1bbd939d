import pytest
from harness import BACKENDS

from pipelines.model import ModelGpu


@pytest.fixture(params=["model", pytest.param("cuda", marks=pytest.mark.gpu)])
def hopper(request):
    """The model of Hopper, or a real GPU. So what runs on a GPU has not hung the model."""
    return ModelGpu() if request.param == "model" else BACKENDS["cuda"]


@pytest.fixture(autouse=True)
def cpu_kernels_assemble(request, assembler):
    """Of the kernels that run on the model, only the random ones are worth the time to assemble."""
    yield
    if "seed" not in request.fixturenames:
        assembler.pending.clear()
    assembler.assemble_pending()
