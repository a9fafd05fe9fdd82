from hypothesis import HealthCheck, settings

from tests.app.backends import find_program

settings.register_profile("quick", max_examples=12, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
settings.register_profile("long", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile("quick")

# These start processes of their own, or train, for each database.
_SLOW_FILES = {"test_faults", "test_outages", "test_stored_data", "test_access", "test_fuzz", "test_hot_swap"}
_LONG = "test_two_hundred_jobs", "test_the_server_replaces", "test_the_paper_preset_learns"
_LONG_CASES = "[a swarm among blocks]", "[fuel-cpu]", "[no control cost-cpu]", "[a control that enters oddly-cpu]"
_TRAINING = "test_a_job_streams", "test_from_names", "test_an_evaluation"


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="Run the slow service tests on both databases, and the long ones."
    )


def pytest_collection_modifyitems(config, items):
    has_postgres = find_program("initdb") and find_program("weed")

    def is_spare(item):
        if item.name.startswith(_LONG) or item.name.endswith(_LONG_CASES):
            return True
        if item.path.stem in _SLOW_FILES:
            return has_postgres and item.name.endswith("[sqlite]")
        return item.name.startswith(_TRAINING) and item.name.endswith("[postgresql]")

    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if is_spare(item)])
        items[:] = [item for item in items if not is_spare(item)]
