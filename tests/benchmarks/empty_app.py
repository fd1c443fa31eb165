"""Five tabs with a line in each: what Textual costs with none of gpuview."""

from textual.app import App
from textual.widgets import Footer, Static, TabbedContent


class Empty(App):
    def compose(self):
        with TabbedContent("Node GPUs", "Processes", "Slurm Jobs", "SGE Hosts", "Job History"):
            for _ in range(5):
                yield Static("H100 sleep 3600")
        yield Footer()


Empty().run()
