import pytest

from mobilepack.core.files import cache_dir
from mobilepack.pipeline.runtime import prepare_source


@pytest.fixture(scope="session")
def debian_source():
    return prepare_source(cache_dir("test-sources") / "onnxruntime")
