import sys

if pytest := sys.modules.get("pytest"):
    pytest.register_assert_rewrite("tests.support", "tests.properties", "tests.lab.node")
