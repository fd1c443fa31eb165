import pytest

from gpuview.model.secrets import MASK, masked
from tests.support.commands import gpuview

JUMBLE = "q7Xw2Lr9Vb4Nc8Md1Kf6Hs3Jt5Gp0Za"  # made up, as are all of these
HEX = "0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c"


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("HTTPError: 401 for https://hub.test/api with {}", "hf_" + JUMBLE),
        ("AuthenticationError: Incorrect API key provided: {}.", "sk-proj-" + JUMBLE),
        ("fatal: unable to access 'https://ada:{}@git.test/r.git/'", "s3cret!"),
        ("OperationalError: postgresql://ada:{}@db/runs refused", "hunter2"),
        ("+ export WANDB_API_KEY={}", HEX),
        ("+ wandb login {}", HEX),
        ("+ export HF_TOKEN={}", "abcdefgh"),
        ("AWS_SECRET_ACCESS_KEY={}", "wJal/K7MDENG+bPxRfiCY"),
        ("InvalidAccessKeyId: {} does not exist", "AKIA" + "ABCDEFGH12345678"),
        ("python train.py --api-key {} --lr 0.1", "abc123"),
        ("python train.py --hub_token={} --lr 0.1", "abc123def456"),
        ("mysql --password {} runs", "hunter2"),
        ("ValueError: bad config {{'password': '{}', 'lr': 0.1}}", "two words"),
        ('{{"token": "{}"}}', "abc123def456"),
        ("Authorization: Bearer {}", "abc.DEF-123_456"),
        ("GET https://bucket.test/a.tar?X-Amz-Signature={}&b=1", HEX),
        ("RuntimeError: the key that was given, {}, is invalid", JUMBLE),
        ("session {} expired", "eyJ" + "hbGciOiJIUzI1.eyJzdWIiOiIxMjM0.SflKxwRJ"),
    ],
)
def test_a_secret_is_hidden_and_the_rest_stays(line, secret):
    assert masked(line.format(secret)) == line.format(MASK) == masked(line.format(MASK))


@pytest.mark.parametrize(
    "line",
    [
        "step 10 | loss 2.31 | tokens_per_sec=123456789 | ms/token: 12.3456789",
        "pad_token=<pad> eos_token='<|end_of_text_128001|>' bos_token_id=128000 max_tokens=4096",
        "KeyError: 'input_ids'",
        "RuntimeError: Missing key(s) in state_dict: model.layers.31.self_attn.q_proj.weight",
        "OSError: Token is required to load meta-llama/Llama-3.1-70B-Instruct",
        "SyntaxError: unexpected token 'fi'",
        f"commit {HEX}",
        f"key file not found: /home/ada/.cache/hub/snapshots/{HEX}/config.json",
        "tokenizer=gpt2 api_key=None use_auth_token=False PWD=/home/ada",
        "tcp://gpu01:29500 task-assignment-for-all-the-workers-1 mask-rcnn-resnet50-fpn-coco-2017",
        "forward pass: 0.12 s",
        "Please enter your password to go on",
    ],
)
def test_an_ordinary_line_stays_as_it_is(line):
    assert masked(line) == line


@pytest.mark.parametrize("form", ["--json", "--csv", "--color=never"])
@pytest.mark.spawns
def test_no_report_quotes_a_secret_from_a_log(tmp_path, form):
    secret = "hf_" + JUMBLE
    (log := tmp_path / "train.log").write_text(
        f"step 5/10 loss=nan {secret}\nstep 6/10 loss=nan {secret}\n"
        f'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\n'
        f"    login('{secret}')\nValueError: invalid {secret}\n"
    )
    printed = gpuview("why", str(log), form).stdout
    assert f"ValueError: invalid {MASK}" in printed and JUMBLE not in printed
