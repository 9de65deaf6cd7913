import sys
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinear.events.scoring import Detection, Span, Tally, joined, score_events

# sed_eval's dcase_util imports pkg_resources, which setuptools has dropped. Scoring does not use it.
with pytest.MonkeyPatch.context() as patch:
    patch.setitem(sys.modules, "pkg_resources", types.ModuleType("pkg_resources"))
    import sed_eval

CLASSES = ["cat", "dog"]


def spans(lengths):
    one = st.builds(
        lambda label, start, length: Span(label, start, start + length),
        st.sampled_from(CLASSES),
        st.integers(0, 20),
        lengths,
    )
    return st.lists(one, min_size=1, max_size=12)


class ByOverlap(sed_eval.sound_event.EventBasedMetrics):
    @staticmethod
    def validate_onset(reference_event, estimated_event, t_collar):
        return (
            reference_event["onset"] < estimated_event["offset"]
            and estimated_event["onset"] < reference_event["offset"]
        )


def assert_agrees(reference, events, sounds):
    def listed(spans):
        return [
            {"event_label": s.label, "onset": float(s.start), "offset": float(s.end), "filename": "a"} for s in spans
        ]

    reference.evaluate(listed(sounds), listed(events))
    score = score_events([Detection(**vars(event), announced=0) for event in events], sounds, CLASSES, 30)
    for label, tally in score.classes.items():
        assert (tally.found, tally.missed, tally.false) == tuple(
            reference.class_wise[label][key] for key in ("Ntp", "Nfn", "Nfp")
        )
    total, overall = score.total, reference.overall_f_measure()
    assert (total.f1, total.precision, total.recall) == pytest.approx(
        [overall[key] for key in ("f_measure", "precision", "recall")]
    )


@given(spans(st.just(3)), spans(st.just(3)))
def test_spans_of_one_length_score_as_in_sed_eval_with_that_collar(events, sounds):
    reference = sed_eval.sound_event.EventBasedMetrics(CLASSES, evaluate_offset=False, t_collar=2.5)
    assert_agrees(reference, events, sounds)


@given(spans(st.integers(1, 12)), spans(st.integers(1, 12)))
def test_any_spans_make_as_many_pairs_as_sed_evals_optimal_matching(events, sounds):
    assert_agrees(ByOverlap(CLASSES, evaluate_offset=False), events, sounds)


def test_each_kind_of_false_event_and_the_delay():
    sounds = [Span("dog", 1, 9), Span("cat", 20, 22), Span("cow", 30, 32), Span("cow", 40, 42)]
    events = [Detection("dog", start, start + 1, start + 0.5) for start in (7, 2, 12, 21, 31)]
    score = score_events(events, sounds, CLASSES, 60)
    assert score.classes == {"cat": Tally(missed=1), "dog": Tally(0, repeated=1, wrong=2, stray=1, delays=(1.5,))}
    twice = score + score
    assert (twice.strangers, twice.strangers_with_events, twice.per_hour(twice.total.false)) == (4, 2, 240)


def test_near_spans_of_one_label_are_joined():
    marks = [Span("dog", 4, 5), Span("cat", 2, 3), Span("dog", 1, 2), Span("dog", 8, 9)]
    assert joined(marks, 2) == [Span("dog", 1, 5), Span("cat", 2, 3), Span("dog", 8, 9)]
