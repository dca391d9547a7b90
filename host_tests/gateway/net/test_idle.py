"""What an idle gateway leaves unloaded to save memory, and the small parts that take the place of those libraries."""

import subprocess
import sys
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from wakepost_gateway.net.commit_times import BUCKETS_S, CommitTimes
from wakepost_gateway.net.tls.openssl import certificate_ends


def test_large_libraries_are_not_imported_before_they_are_needed():
    code = """
import sys, wakepost_gateway.process.app
print(*sys.modules)
import wakepost_gateway.web.site, wakepost_gateway.net.tls.server
print(*sys.modules)"""
    at_start, with_web = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert not {"aiohttp", "cryptography"} & set(at_start.split())
    assert not {"apprise", "cryptography.x509", "prometheus_client"} & set(with_web.split())


def test_a_commit_counts_in_the_first_bucket_that_it_does_not_exceed():
    times = CommitTimes()
    for seconds in 0.3, 0.5, 60:
        times.observe(seconds)
    counts = {bound: count for bound, count in zip(BUCKETS_S, times.counts, strict=True) if count}
    assert counts == {0.5: 2, float("inf"): 1}


def test_the_end_of_each_certificate_in_a_chain_is_read_whichever_way_its_year_is_written():
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    start, *ends = [datetime(year, 2, 3, 4, 5, 6, tzinfo=UTC) for year in (2020, 2049, 2050)]
    builders = [x509.CertificateBuilder(name, name, key.public_key(), 1, start, end) for end in ends]
    chain = [each.sign(key, SHA256()).public_bytes(Encoding.PEM) for each in builders]
    assert certificate_ends(b"A comment\n" + b"".join(chain)) == ends
    assert certificate_ends(b"") == certificate_ends(chain[0][:200]) == []
