"""The questions that people bring, each with the view that answers it."""

from typing import NamedTuple

from gpuview.tables.selection import Sort
from gpuview.views.tabs import TABS, tab_named


class Question(NamedTuple):
    text: str  # in the words that someone would search for
    tab: str
    view: str
    then: str = ""  # what is left to do in that view
    filter: str = ""
    group_by: str | None = None  # if set, it is about everybody's runs of last month
    sort: Sort = Sort()

    @property
    def route(self) -> str:
        """Returns the tab's number and the view's name, and then the keys to press there."""
        number = TABS.index(tab_named(self.tab)) + 1
        return f"{number} {self.view}" + f", {self.then}" * bool(self.then)


QUESTIONS = (
    Question("How are my runs doing? Which should I stop?", "jobs", "mine"),
    Question("Is my job healthy? Will it finish in time?", "jobs", "mine", "i"),
    Question("Where is my job stuck, hung or slow?", "jobs", "mine", "W"),
    Question("Why does my job wait?", "jobs", "queue", filter="user:me"),
    Question("What would start sooner?", "jobs", "plan", "c"),
    Question("Why did my job fail or die?", "history", "runs", "i"),
    Question("What should I ask for next time?", "history", "runs", "i"),
    Question("What changed between two runs?", "history", "runs", "space, D"),
    Question("Where is a free GPU?", "gpus", "cluster"),
    Question("What is on this node's GPUs?", "gpus", "node"),
    Question("Who holds GPUs idle or hung?", "gpus", "idle"),
    Question("Which GPUs and nodes are sick?", "gpus", "cluster", filter="finding:bad"),
    Question("What is wrong with a user's job?", "jobs", "queue", "u, i"),
    Question("How many GPU-hours did an account use?", "history", "usage", group_by="account"),
    Question("How full was it, and how long were waits?", "history", "usage", group_by="type"),
    Question(
        "Who wasted most last month?",
        "history",
        "usage",
        group_by="user",
        sort=Sort("wasted_gpu_hours"),
    ),
)
