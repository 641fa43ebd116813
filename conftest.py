"""The examples in docstrings assume `import olearn_jax as ol`, as the reference says."""

import pytest


@pytest.fixture(autouse=True, scope="session")
def _names_of_examples(doctest_namespace):
    import olearn_jax as ol

    doctest_namespace["ol"] = ol
