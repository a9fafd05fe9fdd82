from hypothesis import HealthCheck, settings

from tests.app.backends import find_program

settings.register_profile("quick", max_examples=12, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
settings.register_profile("long", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile("quick")

# These start processes of their own, or train, for each database.
_SLOW_FILES = {"test_faults", "test_outages", "test_stored_data", "test_access", "test_fuzz", "test_hot_swap"}
# These run only with --all, by the start of their name or by their case.
_LONG = (
    "test_a_job_ends_with_the_solver_that_did_best",
    "test_a_non_linear_regulator_against",
    "test_a_pendulum_swings_up_whichever_way",
    "test_a_rank_that_explodes",
    "test_a_server_killed_in_mid_job",
    "test_a_worker_that_is_frozen",
    "test_caps_and_the_gpu_queue",
    "test_every_process_follows_an_alias",
    "test_processes_that_start_at_once",
    "test_six_noisy_states",
    "test_the_demo_runs_from_a_wheel",
    "test_the_paper_preset_learns",
    "test_the_server_replaces",
    "test_the_value_of_a_trusted_state",
    "test_two_hundred_jobs",
    "test_units_change_nothing[2]",
)
_LONG_CASES = (
    "[a control that enters oddly-cpu]",
    "[a hold as long as the loop's time constant-cpu]",
    "[a parked barrier]",
    "[a stiff actuator-cpu]",
    "[a swarm among blocks]",
    "[control noise-ft-dp]",
    "[control noise-neural-hjb]",
    "[finite controls-neural-hjb]",
    "[fuel-cpu]",
    "[infinite, discounted-neural-hjb]",
    "[millimetres, far away, and a discount-cpu]",
    "[no control cost-cpu]",
    "[stop by equality-neural-hjb]",
)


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
        return item.path.stem == "test_jobs" and "[postgresql" in item.name

    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if is_spare(item)])
        items[:] = [item for item in items if not is_spare(item)]
