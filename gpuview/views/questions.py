"""The questions that people bring, each with the view that answers it."""

from typing import NamedTuple

from gpuview.tables.selection import Sort
from gpuview.views.tabs import TABS, tab_named


class Question(NamedTuple):
    text: str
    other_words: str  # by which someone may search for it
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
    Question(
        "How are my runs doing? Which should I stop?",
        "sweep progress loss metrics curves learning best",
        "jobs", "mine",
    ),
    Question(
        "Is my job healthy? Will it finish in time?",
        "why status utilisation utilization starved eta",
        "jobs", "mine", "i",
    ),
    Question(
        "Where is my job stuck, hung or slow?",
        "why hang hangs hanging deadlock rank stack profile",
        "jobs", "mine", "W",
    ),
    Question(
        "Why does my job wait?",
        "waiting pending queued squeue priority not starting",
        "jobs", "queue", filter="user:me state:pending",
    ),
    Question("What would start sooner?", "plan faster request sbatch", "jobs", "plan", "c"),
    Question("What are my limits?", "quota budget qos fairshare fair share", "jobs", "limits"),
    Question(
        "Why did my job fail or die?",
        "failed died crashed error killed timeout oom out memory",
        "history", "runs", "i", filter="finding:bad",
    ),
    Question(
        "What should I ask for next time?",
        "efficiency seff memory cpus request",
        "history", "runs", "i",
    ),
    Question(
        "What changed between two runs?",
        "compare differs difference",
        "history", "runs", "space, D",
    ),
    Question("Where is a free GPU?", "gpus available get sinfo", "gpus", "cluster"),
    Question("What is on this node's GPUs?", "nvidia smi nvitop processes", "gpus", "node"),
    Question("Who holds GPUs idle or hung?", "unused holding", "gpus", "idle"),
    Question(
        "Which GPUs and nodes are sick?",
        "broken faulty bad down drained hardware xid",
        "gpus", "cluster", filter="finding:bad",
    ),
    Question("What is wrong with a user's job?", "help desk support", "jobs", "mine", "u"),
    Question(
        "How many GPU-hours did an account use?",
        "usage billing cost sacct sreport",
        "history", "usage", group_by="account",
    ),
    Question(
        "How full was it, and how long were waits?",
        "cluster occupancy capacity",
        "history", "usage", group_by="type",
    ),
    Question(
        "Who wasted most last month?",
        "waste efficiency",
        "history", "usage", group_by="user", sort=Sort("wasted_gpu_hours"),
    ),
)  # fmt: skip
