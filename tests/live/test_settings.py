"""Reading the environment, and what is agreed from the sentinels' answers. No server runs."""

import pytest

from moorage.adapters.environment import BadSetting
from moorage.adapters.redis_access import Address
from moorage.adapters.redis_sentinels import View, agree
from moorage.adapters.security import read_kafka_access
from moorage.adapters.settings import read_settings
from tests.stack.secured import PASSWORD, login

A, B = Address("a", 6379), Address("b", 6379)


def test_a_sentinel_url_names_the_sentinels_the_service_and_the_primary_s_login():
    settings = read_settings(
        {
            "MOORAGE_REDIS": "rediss+sentinel://me:s3cret%2C%40@one,two:1,one/my%20site/3",
            "MOORAGE_REDIS_SENTINEL_PASSWORD": " s3cret too\n",
        }
    )
    redis = settings.redis
    assert redis.address == "one:26379,two:1/my site"
    assert [redis.options[name] for name in ("username", "password", "db")] == ["me", "s3cret,@", 3]
    assert redis.sentinel_login == {"username": None, "password": " s3cret too"}
    assert redis.tls is not None
    assert "s3cret" not in repr(settings)


@pytest.mark.parametrize(
    ("url", "address", "database"),
    [
        (" ", "localhost:6379", 0),
        ("REDIS://Cache", "cache:6379", 0),
        ("redis://[::1]:7/2", "::1:7", 2),
        ("redis://cache?db=4&socket_timeout=9", "cache:6379", 4),
        ("unix:///run/redis.sock?db=1", "/run/redis.sock", 1),
        ("redis+sentinel://[::1]:7,[::2]/7", "::1:7,::2:26379/7", 0),
    ],
)
def test_where_a_url_leads(url, address, database):
    redis = read_settings({"MOORAGE_REDIS": url}).redis
    assert (redis.address, redis.options["db"]) == (address, database)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("MOORAGE_REDIS", "redis+sentinel://:s3cret@one,two", "/SERVICE"),
        ("MOORAGE_REDIS", "redis+sentinel://:s3cret@one,/site", "/SERVICE"),
        ("MOORAGE_REDIS", "redis+sentinel://me:12/s3cret@one/site", "percent-encoded"),
        ("MOORAGE_REDIS", "redis+sentinel://one/site/s3cret", "/SERVICE"),
        ("MOORAGE_REDIS", "redis+s3cret://one", "must be a URL"),
        ("MOORAGE_REDIS", "redis://one,two", "must be a URL"),
        ("MOORAGE_REDIS", "redis://s3cret..one", "must be a URL"),
        ("MOORAGE_REDIS", "redis://one?s3cret=1", "takes only the options"),
        ("MOORAGE_REDIS", "redis://one?replicas=s3cret", "bad value for its option replicas"),
        ("MOORAGE_REDIS", "redis+cluster://one?replicas=1", "cannot wait for replicas"),
        ("MOORAGE_REDIS_SENTINEL_USER", "s3cret", "needs MOORAGE_REDIS_SENTINEL_PASSWORD"),
        ("MOORAGE_REDIS_SENTINEL_PASSWORD", "s3cret", r"must start with redis\+sentinel"),
        ("MOORAGE_PARTITIONS", "s3cret", "MOORAGE_PARTITIONS must be a whole number"),
        ("MOORAGE_REQUEST_PARTITIONS", "1000", "from 1 to 999"),
        ("MOORAGE_METRICS", "s3cret", "HOST:PORT"),
        ("MOORAGE_KAFKA_TLS", "s3cret", "on or off"),
    ],
)
def test_a_bad_setting_is_named_and_not_repeated(name, text, reason):
    with pytest.raises(BadSetting, match=reason) as refusal:
        read_settings({name: text})
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        (login() | {"MOORAGE_KAFKA": "127.0.0.1:1,kafka.invalid:1"}, "unencrypted"),
        (login(PASSWORD), "must be one of"),
        ({"MOORAGE_KAFKA_PASSWORD": PASSWORD}, "needs both"),
        ({"MOORAGE_KAFKA_TLS": "ssl"}, "on or off"),
        ({"MOORAGE_KAFKA_TLS": "off", "MOORAGE_KAFKA_CA": __file__}, "is off"),
        ({"MOORAGE_KAFKA_CA": __file__}, "PEM certificates"),
        ({"MOORAGE_KAFKA_CERT": __file__}, "PEM files"),
        ({"MOORAGE_REDIS_CA": __file__}, "must start with rediss"),
        ({"MOORAGE_REDIS": f"rediss://:{PASSWORD}@127.0.0.1?ssl_cert_reqs=none"}, "no ssl"),
        ({"MOORAGE_REDIS": f"redis+cluster://:{PASSWORD}@127.0.0.1/1"}, "only database 0"),
    ],
)
def test_an_unsafe_or_broken_setting_is_refused(environment, reason):
    with pytest.raises(BadSetting, match=reason) as refusal:
        read_settings(environment)
    assert PASSWORD not in str(refusal.value)


def test_settings_print_without_passwords():
    settings = read_settings(login() | {"MOORAGE_REDIS": f"redis://:{PASSWORD}@127.0.0.1"})
    assert settings.kafka.options()["security_protocol"] == "SASL_PLAINTEXT"
    assert PASSWORD not in repr(settings)


def test_a_client_of_kafka_is_not_held_to_the_services_settings():
    assert read_kafka_access(["one:1"], {"MOORAGE_PARTITIONS": "0"}).address == "one:1"


@pytest.mark.parametrize(
    ("views", "primary", "replicas"),
    [
        pytest.param([View(1, A, True, 1), View(2, B, True, 0)], B, 0, id="the newest wins"),
        pytest.param([View(0, B, True, 0)], A, 1, id="one that is behind is ignored"),
        pytest.param([View(0, B, True, 0)] * 3, B, 0, id="all were set up anew"),
        pytest.param([View(1, A, True, 0)] * 2, A, 0, id="most see the replica down"),
        pytest.param([View(1, A, True, 0)], A, 1, id="too few see the replica down"),
        pytest.param([View(1, A, False, 0)] * 3, A, 1, id="they cannot reach the primary"),
    ],
)
def test_what_three_sentinels_agree_on(views, primary, replicas):
    agreed = agree(View(1, A, True, 1), views, sentinels=3)
    assert (agreed.primary, agreed.replicas) == (primary, replicas)
