import pytest
from pydantic import ValidationError

from orchestrator.settings.storage import StorageSettings
from orchestrator.store.database import StoreError
from orchestrator.store.postgres_driver import hosts_of

WHOLE = {
    "database_url": "postgresql://user:secret@localhost/site",
    "s3_url": "https://s3.example",
    "s3_bucket": "bucket",
    "s3_access_key": "access",
    "s3_secret_key": "secret",
    "master_key": "ab" * 32,
}


@pytest.mark.parametrize("name", WHOLE)
def test_shared_storage_needs_every_part(name):
    with pytest.raises(ValidationError, match=f"also need {name}"):
        StorageSettings(**{key: value for key, value in WHOLE.items() if key != name})


def test_a_master_key_may_be_saved_by_any_editor():
    settings = StorageSettings(**WHOLE | {"master_key": "\ufeff" + "AB" * 32 + "\r\n"})
    assert settings.master_key.get_secret_value() == WHOLE["master_key"]
    with pytest.raises(ValidationError, match="64 hexadecimal digits"):
        StorageSettings(**WHOLE | {"master_key": "a passphrase"})


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://user:secret%zz@localhost/site", "Percent-encode"),
        ("postgresql://user:a@secret@localhost/site", "Write @"),
        ("postgresql://user:a/secret@localhost/site", "needs a user"),
        ("postgresql://user:secret@localhost", "needs a user, a host and a database"),
        ("postgresql://user:secret@db.example/site", "sslmode"),
        ("postgresql://user:secret@localhost,db.example/site", "sslmode"),
        ("postgresql://user:secret@/site?host=/a,/b,/c&port=1,2", "a port for each host"),
    ],
)
def test_a_faulty_database_url_is_explained_without_its_password(url, cause):
    with pytest.raises(StoreError, match=cause) as refusal:
        hosts_of(url)
    assert "secret" not in str(refusal.value)


def test_the_credential_chain_takes_the_place_of_both_keys():
    keyless = {name: value for name, value in WHOLE.items() if not name.endswith(("access_key", "secret_key"))}
    assert StorageSettings(**keyless, s3_default_credentials=True).shared
    for settings, cause in (
        (keyless, "also need s3_access_key, s3_secret_key, or s3_default_credentials"),
        (WHOLE | {"s3_default_credentials": True}, "takes the place of"),
        ({"s3_default_credentials": True}, "also need database_url"),
    ):
        with pytest.raises(ValidationError, match=cause):
            StorageSettings(**settings)
