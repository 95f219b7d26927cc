from collections import Counter
from itertools import pairwise, product

import pytest

from octavegan.study.schedule import DURATIONS_MS, Schedule, planned_cells
from octavegan.study.store import Store


def spread(found, possible):
    counts = Counter(found)
    return max(counts[each] for each in possible) - min(counts[each] for each in possible)


def answered(sources, participant, trials):
    pools, past = dict.fromkeys(sources, trials), []
    while (schedule := Schedule(pools, participant, trials, past)).progress().done < trials:
        source, picture, duration = schedule.draw()
        past.append({"source": source, "picture": picture, "duration_ms": duration, "answered": 1})
    return [(trial["source"], trial["duration_ms"]) for trial in past]


@pytest.mark.parametrize("sources", ["ab", "abc", "abcde", "abcdefghijk"])
def test_any_number_of_trials_is_balanced_for_each_person_and_over_all(sources):
    cells = list(product(sources, DURATIONS_MS))
    for trials in (1, 7, 11, 20, 50):
        everyone = []
        for participant in (1, 2, 3):
            everyone += (own := answered(sources, participant, trials))
            assert spread((source for source, _ in own), sources) <= 1
            assert spread(own, cells) <= 1
            assert spread(everyone, cells) <= 1
            if len(sources) != len(DURATIONS_MS):
                assert spread((duration for _, duration in own), DURATIONS_MS) <= 1


def test_sources_do_not_take_turns():
    cells = answered("ab", 1, 132)
    assert Counter(cells) == planned_cells("ab", 1, 132)
    assert any(a[0] == b[0] for a, b in list(pairwise(cells))[::2])


@pytest.fixture
def store(tmp_path):
    return Store.begin(tmp_path, {"sources": [{"name": name, "pictures": 3} for name in "ab"]})


def test_reloading_ends_the_study_sooner_rather_than_repeat_a_picture(store):
    person, shown = store.join(6), []
    while trial := store.next_trial(person)[1]:
        shown.append(store.picture_of(trial.key))
        if len(shown) > 2:
            store.answer(trial.key, True, 50, 400)
    assert sorted(shown) == list(product("ab", range(3)))
    assert store.progress(person) == (4, 4)


def test_a_second_tab_adds_no_answer_past_the_end(store):
    for person in (store.join(1), store.join(1)):
        for _, trial in [store.next_trial(person), store.next_trial(person)]:
            store.answer(trial.key, True, 50, 400)
    assert [answer["participant"] for answer in store.answers()] == [1, 2]
