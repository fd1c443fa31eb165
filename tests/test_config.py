import re

import pytest

from gpuview import config
from gpuview.model.settings import Settings
from gpuview.reports.settings import as_toml


def test_later_layers_win(user_config, tmp_path):
    config.SITE_FILE.write_text(
        'tab = "hosts"\nrefresh_s = 9\nidle_after_s = 60\nidle_below_pct = 1'
    )
    user_config.write_text('tab = "jobs"\nrefresh_s = 8\nidle_after_s = 70')
    (extra := tmp_path / "extra.toml").write_text('tab = "procs"\nrefresh_s = 7')
    loaded = config.load(str(extra), {"tab": "history"})
    assert loaded == Settings(tab="history", refresh_s=7, idle_after_s=70, idle_below_pct=1)


def test_a_user_cannot_undo_the_sites_limits(user_config):
    config.SITE_FILE.write_text("read_only = true\nscheduler_interval_s = 120")
    user_config.write_text("read_only = false\nscheduler_interval_s = 30")
    assert config.load(None, {}) == Settings(read_only=True, scheduler_interval_s=120)


def test_a_site_that_cannot_write_etc(user_config, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "INSTALLATION_FILE", own := tmp_path / "own.toml")
    monkeypatch.setenv("GPUVIEW_SITE_CONFIG", str(named := tmp_path / "named.toml"))
    with pytest.raises(config.ConfigError, match=r"named\.toml: No such file"):
        config.load(None, {})
    config.SITE_FILE.write_text('tab = "hosts"\nrefresh_s = 9')
    own.write_text("refresh_s = 8\nidle_after_s = 60\nscheduler_interval_s = 120")
    named.write_text("idle_after_s = 70\nscheduler_interval_s = 60\nread_only = true")
    user_config.write_text("read_only = false")
    assert config.load(None, {}) == Settings(tab="hosts", refresh_s=8, idle_after_s=70, scheduler_interval_s=120, read_only=True)  # fmt: skip


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_as_editors_save_it(user_config, encoding, newline):
    user_config.write_bytes(f'# café{newline}tab = "jobs"{newline}'.encode(encoding))
    assert config.load(None, {}).tab == "jobs"


@pytest.mark.parametrize(
    ("text", "error_line"),
    [
        ("refrsh_s = 2", "unknown key 'refrsh_s'; did you mean 'refresh_s'"),
        ('refresh_s = "2"', "'refresh_s' must be a number"),
        ("refresh_s = true", "must be a number"),
        ("refresh_s = nan", "must be at least 0.1"),
        ('tab = "job"', "must be one of gpus"),
        ("tab = ", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(user_config, text, error_line):
    user_config.write_text(text)
    with pytest.raises(config.ConfigError, match=error_line) as caught:
        config.load(None, {})
    assert str(user_config) in str(caught.value)


def test_a_file_without_end_is_refused():
    with pytest.raises(config.ConfigError, match="/dev/zero: over 16 MB"):
        config.load("/dev/zero", {})


def test_the_printed_settings_read_back_the_same(user_config):
    user_config.write_text(
        'theme = "light"\nprometheus_selector = \'a="b"\'\n[columns]\njobs = ["id", "util"]\n'
        '[[gpu_labels]]\nlabel = "V 16"\nnodes = "g[08-10]"\n'
    )
    for loaded in (config.load(None, {}), Settings()):
        user_config.write_text(as_toml(loaded))
        assert config.load(None, {}) == loaded
    user_config.write_text(re.sub(r"^# (\w+ = |\[)", r"\1", as_toml(Settings()), flags=re.M))
    assert config.load(None, {})._replace(columns=(), gpu_labels=(), gpu_rates=()) == Settings()


def test_a_password_in_the_url_is_not_printed():
    assert "s3cret" not in as_toml(Settings(prometheus="https://ann:s3cret@host/prom"))


@pytest.mark.parametrize(
    ("text", "error_line"),
    [
        ('[columns]\njob = ["id"]', "did you mean 'jobs'"),
        ('[columns]\njobs = ["nmae"]', "did you mean 'name'"),
        ('[columns]\njobs = "id"', "must be a list"),
        ('[[gpu_labels]]\nlabel = "x"\nfeatures = "y"', "did you mean 'feature'"),
        ('[[gpu_labels]]\nlabel = "x"', "needs a label, and"),
        ('[gpu_labels]\nlabel = "x"', "must be tables"),
    ],
)
def test_mistakes_in_columns_and_labels(user_config, text, error_line):
    user_config.write_text(text)
    with pytest.raises(config.ConfigError, match=error_line):
        config.load(None, {})


def test_choices_in_any_case_and_labels_as_they_are_pasted(user_config):
    scientist = "\U0001f469\u200d\U0001f52c"
    user_config.write_text(
        f'theme = "LIGHT"\n[[gpu_labels]]\nlabel = "V100\u00a032GB {scientist}"\ntype = "v100"'
    )
    loaded = config.load(None, {})
    assert (loaded.theme, loaded.gpu_labels[0].label) == ("light", f"V100 32GB {scientist}")
    user_config.write_text('[[gpu_labels]]\nlabel = "\\u001b[2J"\ntype = "v100"')
    with pytest.raises(config.ConfigError, match="must be text"):
        config.load(None, {})
