import pytest

import pipeline
from pipeline.errors import DamagedFile, PipelineError
from pipeline.storage import formats
from tests.support.jobs import stored_agent, tiny_spec


def test_a_document_reads_back_without_its_stamp(tmp_path):
    (tmp_path / "r.json").write_text(formats.to_json("result", {"name": "größe"}))
    assert formats.read_json(tmp_path / "r.json", "result") == {"name": "größe"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read: No such file"),
        ('{"format": "res', "is damaged"),
        ("[]", "is not in the result format"),
        ('{"format": "agent", "version": 1}', "is not in the result format"),
        ('{"format": "result", "version": 99}', "is in result format version 99, .* Upgrade"),
    ],
)
def test_an_unreadable_document_is_refused_by_name(tmp_path, text, message):
    if text:
        (tmp_path / "r.json").write_text(text)
    with pytest.raises(PipelineError, match=f"r.json {message}") as caught:
        formats.read_json(tmp_path / "r.json", "result")
    assert isinstance(caught.value, DamagedFile) == ("Upgrade" not in message)


def test_migrations_run_in_order_from_the_stored_version_and_after_the_checksum(tmp_path, monkeypatch):
    def then(change):
        return lambda content: content | {"step": change(content["step"])}

    monkeypatch.setitem(formats.MIGRATIONS, "agent", (then(lambda step: -1),))
    stored_agent(tmp_path / "agent", tiny_spec())
    monkeypatch.setitem(formats.MIGRATIONS, "agent", (then(lambda s: -1), then(lambda s: s + 2), then(lambda s: s * 3)))
    assert pipeline.load_agent(tmp_path / "agent").manifest.step == 6
