import gc

from levada_toolkit.logs import place, working_for


def test_an_abandoned_generator_leaves_the_place_of_whoever_collects_it():
    """Setting it from the collector could also crash Python."""

    def batches():
        with working_for("old", "step"):
            yield

    with working_for("old"):
        next(abandoned := batches())
    with working_for("new"):
        del abandoned
        gc.collect(0)
        assert place.get() == ("new", None)
