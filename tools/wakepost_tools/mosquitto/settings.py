"""Every setting of Mosquitto 1.6 to 2.1: where it belongs, and what to tell the user if it is not carried over."""

from wakepost_tools.mosquitto.lines import Line, Notes


def _keys(names: str) -> frozenset[str]:
    return frozenset(names.split())


SECURITY_KEYS = _keys("acl_file allow_anonymous auth_plugin password_file plugin psk_file")
LISTENER_KEYS = _keys("""
    bind_interface cafile capath certfile crlfile enable_proxy_protocol keyfile listener_allow_anonymous mount_point
    plugin_use protocol psk_hint require_certificate socket_domain tls_engine use_identity_as_username
    use_subject_as_username use_username_as_clientid websockets_origin
""")
BRIDGE_KEYS = _keys("""
    address addresses bridge_alpn bridge_cafile bridge_capath bridge_certfile bridge_identity bridge_keyfile
    bridge_protocol_version bridge_psk bridge_tls_use_os_certs clientid keepalive_interval password remote_clientid
    remote_password remote_username topic username
""")
LIMIT_KEYS = _keys("""
    global_max_clients global_max_connections max_keepalive max_packet_size message_size_limit
    persistent_client_expiration retain_available
""")
_OTHER_KEYS = _keys("""
    bind_address clientid_prefixes connection global_plugin include_dir listener per_listener_settings plugin_load port
""")

# The settings that are not carried over, by what the user is told.
_ADVICE = {
    "the gateway always stores its sessions and messages, in data/. Nothing to do": """
        autosave_interval autosave_on_changes persistence persistence_file persistence_location retained_persistence
        store_clean_interval""",
    "the gateway logs to standard error, which systemd keeps. See `wakepost gateway --help`": """
        connection_messages log_dest log_facility log_timestamp log_timestamp_format log_type websockets_log_level""",
    "`wakepost systemd` writes a unit that runs the gateway as the owner of its folder": "pid_file user",
    "the gateway has no such setting, and clients do not need it. Nothing to do": """
        allow_duplicate_messages auth_plugin_deny_special_chars auto_id_prefix listener_auto_id_prefix
        packet_buffer_size retain_expiry_interval retry_interval set_tcp_nodelay sys_interval websockets_headers_size
        enable_control_api proxy_protocol_v2_require_tls""",
    "the gateway has limits of its own. Change them under [limits] if you need to: see docs/reference/broker.md": """
        max_connections max_inflight_bytes max_inflight_messages max_qos max_queued_bytes max_queued_messages
        max_topic_alias max_topic_alias_broker maximum_qos memory_limit""",
    "the gateway offers TLS 1.2 and 1.3 with its own ciphers, and verifies dates. Check that your clients connect": """
        ciphers ciphers_tls1.3 dhparamfile disable_client_cert_date_checks tls_engine_kpass_sha1 tls_keyform
        tls_version""",
    "the gateway accepts every MQTT version, and empty client identifiers. Rely on logins instead": """
        accept_protocol_version accept_protocol_versions allow_zero_length_clientid""",
    "a retained message outlasts its publisher's rights. Clear it with `wakepost retained`": "check_retain_source",
    "the gateway keeps to the standard here. Publish at QoS 1 what must not be missed": """
        queue_qos0_messages upgrade_outgoing_qos""",
    "the gateway serves no files. Use a web server for them": "http_dir",
    "the bridge always verifies the broker's name. Set server_name under [bridge] if it differs": "bridge_insecure",
    "the bridge publishes no notifications. With status = true under [bridge], it reports on SITE/status": """
        notification_topic notifications notifications_local_only""",
    "the bridge stays connected, keeps its session and adapts to the other broker. Nothing to do": """
        bridge_attempt_unsubscribe bridge_bind_address bridge_ciphers bridge_ciphers_tls1.3 bridge_max_packet_size
        bridge_max_topic_alias bridge_outgoing_retain bridge_receive_maximum bridge_reload_type bridge_require_ocsp
        bridge_session_expiry_interval bridge_tcp_keepalive bridge_tcp_user_timeout bridge_tls_version cleansession
        idle_timeout local_cleansession local_clientid local_password local_username restart_timeout round_robin
        start_type threshold try_private bridge_fatal_sub_errors""",
}
_ADVICE_BY_KEY = {key: advice for advice, names in _ADVICE.items() for key in names.split()}

KNOWN_KEYS = (
    SECURITY_KEYS | LISTENER_KEYS | BRIDGE_KEYS | LIMIT_KEYS | _OTHER_KEYS | frozenset(_ADVICE_BY_KEY)
)


def note_those_left_behind(lines: list[Line], notes: Notes) -> None:
    for line in lines:
        if line.key in _ADVICE_BY_KEY:
            notes.add(line, f"{line.key}: {_ADVICE_BY_KEY[line.key]}.")
