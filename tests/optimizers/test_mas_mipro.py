import hmaw
from hmaw.optimizers import MASMIPRO


def test_labelled_demonstrations_cover_the_classes_and_reach_only_the_answering_agent(configure, world):
    task = world("demos")
    configure(task, cache=True)
    better = MASMIPRO().compile(task.team(), trainset=sorted(task.rows(), key=lambda row: row.colour))
    demos = better.agents["worker"].demos
    assert ({demo.colour for demo in demos}, len(demos)) == (set(task.colours), 3 * len(task.colours))
    assert all(demo.colour == task.colour(demo.item) for demo in demos)
    assert list(better.report.changes) == ["worker"]


def test_a_change_to_the_last_layer_pays_nothing_again_upstream(configure, world):
    task = world("demos")
    lm = configure(task)
    MASMIPRO().compile(task.team(), trainset=task.rows())
    asked = [chat.text for chat in lm.requests if chat.system.startswith("You are the CEO")]
    assert len(asked) == len(set(asked)) > 32


def test_demonstrations_are_bootstrapped_from_successful_runs_for_any_agent(configure, world):
    task = world("nobody")
    taught = "You are the Manager"
    configure(lambda chat: "Look closely." if chat.system.startswith(taught) and len(chat.messages) > 2 else task(chat))
    better = MASMIPRO(max_calls=3000).compile(task.team(), trainset=task.rows())
    demos = better.agents["manager"].demos
    assert better.report.accepted
    assert {(demo.guidance, demo.checklist) for demo in demos} == {("Do your best.", "Do your best.")}
    assert all(int(demo.item.split()[-1]) % 3 == 0 for demo in demos)


def test_a_gain_that_needs_two_agents_at_once_is_found(configure, world):
    task = world("ceo")

    def needs_both(chat):
        unaided = chat.system.startswith("You are the Worker") and len(chat.messages) == 2
        return task(chat) if not unaided or int(chat.last.split()[-1]) % 3 == 0 else "wrong"

    configure(needs_both, cache=True)
    report = MASMIPRO(max_calls=2000).compile(task.team(), trainset=task.rows()).report
    assert report.after.score == 1
    assert {"ceo", "worker"} <= set(report.changes)


def test_with_demonstrations_off_none_is_ever_sent(configure, world):
    task = world("worker")
    lm = configure(task)
    better = MASMIPRO(max_bootstrapped_demos=0, max_labeled_demos=0).compile(task.team(), trainset=task.rows())
    assert better.report.accepted
    assert {len(chat.messages) for chat in lm.requests} == {2}


def test_a_label_is_demonstrated_in_its_output_s_type(configure):
    lm = configure(lambda chat: {"stars": int(chat.last) % 2 if len(chat.messages) > 2 else 5})
    rows = [{"review": str(number), "stars": str(number % 2)} for number in range(40)]
    assert MASMIPRO().compile(hmaw.Single("review -> stars: int"), trainset=rows).report.accepted
    shown = {message["content"] for chat in lm.requests for message in chat.messages if message["role"] == "assistant"}
    assert shown == {'{"stars": 0}', '{"stars": 1}'}


def test_the_paper_has_three_of_each_option_three_trials_and_no_labelled_demonstration(configure, world):
    task = world("demos")
    lm = configure(task)
    report = MASMIPRO(preset="paper").compile(task.team(), trainset=task.rows(200)).report
    proposals = [chat for chat in lm.requests if "new_instructions" in chat.system]
    assert [each.rows for each in report.candidates] == [25] * 4
    assert sorted(chat.last.split()[1] for chat in proposals) == ["ceo,"] * 2 + ["manager,"] * 2 + ["worker,"] * 2
    assert any("manager reads ceo" in chat.last and "You are the Manager" in chat.last for chat in proposals)
    assert max(len(chat.messages) for chat in lm.requests) == 2 + 2 * 4
    assert (len({chat.last for chat in lm.requests if chat.system.startswith("You are the CEO")}), report.accepted) == (
        50,
        False,
    )


def test_the_best_is_never_scored_on_its_own_demonstrations(configure, world):
    task = world("")

    def script(chat):
        if "new_instructions" in chat.system:
            return task(chat)
        return task.colour(chat.last) if len(chat.messages) > 2 and int(chat.last.split()[-1]) % 3 else "black"

    lm = configure(script)
    optimizer = MASMIPRO(candidates=1, max_bootstrapped_demos=0)
    assert optimizer.compile(hmaw.Single("item -> colour"), trainset=task.rows(40)).report.accepted
    assert not [chat for chat in lm.requests if chat.last in [each["content"] for each in chat.messages[:-1]]]
