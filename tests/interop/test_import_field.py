"""Settings that are common in real activemq.xml files mean after `ferrymq import` what they meant before.

With BROKER=activemq, each case runs the same XML on ActiveMQ.
"""

import contextlib
import socket
import subprocess
import time

import pytest

from broker_from_xml import BrokerFromXml, policies, virtual
from client import PERSISTENT, Client, Refused, texts, wait_until
from mesh import HOST, free_port
from pki import Pki, SecureWire
from wire import Wire

pytestmark = pytest.mark.operations

BASE = "dc=example,dc=org"
LOGIN_PLUGIN = """<simpleAuthenticationPlugin xmlns="http://activemq.apache.org/schema/core"><users>
  <authenticationUser username="shop" password="s3cret" groups="sellers"/>
</users></simpleAuthenticationPlugin>"""


def pending_limit(strategy):
    limit = f"<pendingMessageLimitStrategy>{strategy}</pendingMessageLimitStrategy>"
    return policies(f'<policyEntry topic="&gt;">{limit}</policyEntry>')


# The file that ActiveMQ ships has this policy, and most real files keep it.
STOCK_POLICY = pending_limit('<constantPendingMessageLimitStrategy limit="1000"/>')


def kept_through_a_pause(port, count, size, *headers, persistent):
    """How many of a burst a subscriber gets if it reads nothing meanwhile, so that its socket fills."""
    with Wire(port) as subscriber, Client(port) as producer:
        subscriber.connect().call("SUBSCRIBE", "id:1", "destination:/topic/prices", *headers)
        producer.send_all("/topic/prices", ["x" * size] * count, PERSISTENT if persistent else {})
        received = 0
        while received < count and not subscriber.is_quiet(5):
            received += 1
        return received


def expire_one(client, queue):
    """Leaves a persistent message to expire, with a consumer of its queue coming too late."""
    client.send(queue, "stale", PERSISTENT | {"expires": str(int(time.time() * 1000) + 500)})
    time.sleep(2.5)
    client.subscribe(queue)


@contextlib.contextmanager
def directory(folder, users, groups):
    """A directory on loopback. `users` are names under BASE, `groups` map such a name to a user. Yields its URL."""
    entries = [f"dn: {BASE}\nobjectClass: domain\ndc: example\n"]
    for unit in "ou=people", "ou=former,ou=people", "ou=groups", "ou=wiki,ou=groups":
        entries.append(f"dn: {unit},{BASE}\nobjectClass: organizationalUnit\nou: {unit[3:].split(',')[0]}\n")
    for user in users:
        classes = "objectClass: account\nobjectClass: simpleSecurityObject"
        entries.append(f"dn: {user},{BASE}\n{classes}\nuid: {user[4:].split(',')[0]}\nuserPassword: s3cret\n")
    for group, user in groups.items():
        name = group[3:].split(",")[0]
        entries.append(f"dn: {group},{BASE}\nobjectClass: groupOfNames\ncn: {name}\nmember: {user},{BASE}\n")
    schemas = "".join(f"include /etc/ldap/schema/{schema}.schema\n" for schema in ("core", "cosine"))
    database = f"modulepath /usr/lib/ldap\nmoduleload back_mdb\ndatabase mdb\nsuffix {BASE}\ndirectory .\n"
    (folder / "slapd.conf").write_text(schemas + database)
    subprocess.run(
        ["/usr/sbin/slapadd", "-f", "slapd.conf"], input="\n".join(entries), text=True, cwd=folder, check=True
    )
    port = free_port()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    command = ["/usr/sbin/slapd", "-d", "0", "-f", "slapd.conf", "-h", f"ldap://{HOST}:{port}"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            wait_until(listens, 60, "slapd")
            yield f"ldap://{HOST}:{port}"
        finally:
            process.kill()


def with_ldap(url, options="", more_plugins=""):
    """A broker whose users are in the directory, which has no TLS. It searches as the user `shop`."""
    config = f"""people {{
  org.apache.activemq.jaas.LDAPLoginModule required
    initialContextFactory=com.sun.jndi.ldap.LdapCtxFactory connectionURL="{url}" authentication=simple
    connectionUsername="uid=shop,ou=people,{BASE}" connectionPassword="s3cret" connectionProtocol=""
    userBase="ou=people,{BASE}" userSearchMatching="(uid={{0}})"
    roleBase="ou=groups,{BASE}" roleSearchMatching="(member={{0}})" roleName=cn {options};
}};"""
    return BrokerFromXml(
        f'<plugins><jaasAuthenticationPlugin configuration="people"/>{more_plugins}</plugins>',
        files={"login.config": config},
        edit=lambda topology: topology["logins"]["ldap"].update(start_tls=False),
    )


def login(user):
    return {"login": user, "passcode": "s3cret"}


def rights(*entries):
    listed = f"<authorizationEntries>{''.join(entries)}</authorizationEntries>"
    return f"<authorizationPlugin><map><authorizationMap>{listed}</authorizationMap></map></authorizationPlugin>"


def entry(destination, groups):
    return f'<authorizationEntry {destination} read="{groups}" write="{groups}" admin="{groups}"/>'


def keystore(folder):
    """Writes broker.ks and broker.ts, whose password is `changeit`."""
    pki = Pki(folder)
    pki.issue("broker")
    pki.openssl("pkcs12 -export -in broker.pem -inkey broker.key -out broker.ks -passout pass:changeit")
    pki.keytool("-importcert -alias ca -file ca.pem -keystore broker.ts -storepass changeit -noprompt")
    return pki


def starts(broker):
    """Starts the node of a broker that was entered with `down="a"`, and fails with its last words."""
    try:
        broker.start("a")
    except RuntimeError as error:
        pytest.fail(f"the import passes `check`, but {error}", pytrace=False)


def test_the_stock_pending_limit_comes_on_top_of_the_prefetch():
    """What fits into the prefetch is not pending, even if the subscriber's socket has no room for it yet."""
    with BrokerFromXml(STOCK_POLICY) as broker:
        assert kept_through_a_pause(broker.port, 3000, 10240, persistent=False) == 3000


def test_logins_in_a_second_plugins_element_still_guard_the_node():
    """The node may take the plugin's users or let nobody in, but it is not open."""
    with BrokerFromXml(f"<plugins><statisticsBrokerPlugin/></plugins><plugins>{LOGIN_PLUGIN}</plugins>") as broker:
        assert not broker.admits(login("stranger"))


def test_idle_queues_stay_unless_the_broker_has_a_purge_period():
    """Without `schedulePeriodForDestinationPurge`, ActiveMQ collects nothing, so a virtual topic's queue lives on."""
    idle = policies('<policyEntry queue="&gt;" gcInactiveDestinations="true" inactiveTimeoutBeforeGC="1000"/>')
    with BrokerFromXml(idle) as broker, Client(broker.port) as client:
        with Client(broker.port) as first:
            first.subscribe("/queue/Consumer.billing.VirtualTopic.orders")
        time.sleep(8)
        client.send("/topic/VirtualTopic.orders", "while away")
        client.subscribe("/queue/Consumer.billing.VirtualTopic.orders")
        assert texts(client.drain(3)) == ["while away"]


def test_a_declared_queue_of_a_virtual_topic_gets_copies_before_its_first_consumer():
    """That is what people list such queues in <destinations> for."""
    declared = '<destinations><queue physicalName="Consumer.billing.VirtualTopic.orders"/></destinations>'
    with BrokerFromXml(declared) as broker, Client(broker.port) as client:
        client.send_all("/topic/VirtualTopic.orders", ["1", "2", "3"])
        client.subscribe("/queue/Consumer.billing.VirtualTopic.orders")
        assert texts(client.drain(3)) == ["1", "2", "3"]


def test_users_below_the_ldap_base_stay_out_unless_subtrees_were_searched(tmp_path):
    """`userSearchSubtree` is false by default, so an account that was moved to a deeper unit cannot log in."""
    users = ["uid=shop,ou=people", "uid=leaver,ou=former,ou=people"]
    with directory(tmp_path, users, {}) as url, with_ldap(url) as broker:
        assert broker.admits(login("shop"))
        assert not broker.admits(login("leaver"))


def test_expired_messages_are_dropped_where_process_expired_is_false():
    """People set it so that expired messages do not fill the store by way of the dead-letter queue."""
    strategy = '<deadLetterStrategy><sharedDeadLetterStrategy processExpired="false"/></deadLetterStrategy>'
    rule = policies(f'<policyEntry queue="&gt;" expireMessagesPeriod="500">{strategy}</policyEntry>')
    with BrokerFromXml(rule) as broker, Client(broker.port) as client:
        expire_one(client, "/queue/quotes")
        client.subscribe("/queue/ActiveMQ.DLQ")
        assert texts(client.drain(3)) == []


def test_anonymous_clients_keep_the_rights_of_their_named_group():
    """`anonymousGroup` names the group that the access rules give rights to."""
    plugin = LOGIN_PLUGIN.replace("Plugin ", 'Plugin anonymousAccessAllowed="true" anonymousGroup="visitors" ')
    access = rights(entry('queue="door"', "visitors"), entry('topic="ActiveMQ.Advisory.&gt;"', "visitors,sellers"))
    with BrokerFromXml(f"<plugins>{plugin}{access}</plugins>") as broker:
        assert broker.admits()
        assert not broker.admits(sending_to="/queue/safe")


def test_a_keystore_path_that_ends_in_a_slash_starts(tmp_path):
    """Java drops the slash."""
    keystore(tmp_path)
    port = free_port()
    context = (
        f'<sslContext><sslContext keyStore="file:{tmp_path}/broker.ks/" keyStorePassword="changeit"/></sslContext>'
    )
    connector = f'<transportConnector uri="stomp+ssl://{HOST}:{port}"/>'
    with BrokerFromXml(context, connectors=connector, down="a") as broker:
        starts(broker)
        with SecureWire(port) as wire:
            wire.connect()


def test_groups_below_the_ldap_base_give_no_rights_unless_subtrees_were_searched(tmp_path):
    """Another application's groups often lie in a deeper unit, and may have the same names."""
    users = ["uid=shop,ou=people", "uid=editor,ou=people"]
    groups = {"cn=sellers,ou=groups": users[0], "cn=sellers,ou=wiki,ou=groups": users[1]}
    access = rights(entry('queue="door"', "sellers"), entry('topic="ActiveMQ.Advisory.&gt;"', "sellers"))
    with directory(tmp_path, users, groups) as url, with_ldap(url, more_plugins=access) as broker:
        assert broker.admits(login("shop"))
        assert not broker.admits(login("editor"))


def test_temporary_destinations_keep_their_own_rights():
    """Without `tempDestinationAuthorizationEntry`, every user may have them."""
    users = LOGIN_PLUGIN.replace(
        "</users>", '<authenticationUser username="till" password="s3cret" groups="tills"/></users>'
    )
    tag = "tempDestinationAuthorizationEntry"
    temporary = f'<{tag}><{tag} read="tills" write="tills" admin="tills"/></{tag}>'
    access = rights(entry('queue="door"', "sellers"), entry('topic="ActiveMQ.Advisory.&gt;"', "sellers,tills"))
    access = access.replace("</authorizationMap>", f"{temporary}</authorizationMap>")
    with BrokerFromXml(f"<plugins>{users}{access}</plugins>") as broker:
        with Client(broker.port, login("till")) as till:
            till.subscribe("/temp-queue/replies")
        assert broker.admits(login("shop"))
        with pytest.raises(Refused), Client(broker.port, login("shop")) as shop:
            shop.subscribe("/temp-queue/replies")


def test_a_strategy_can_keep_non_persistent_letters_for_a_while_in_queues_with_a_suffix():
    """One queue is read in time, and the other too late."""
    strategy = (
        '<individualDeadLetterStrategy queuePrefix="" queueSuffix="_DLQ" processNonPersistent="true" expiration="{}"/>'
    )
    rules = [
        f'<policyEntry queue="{queue}" expireMessagesPeriod="500">'
        f"<deadLetterStrategy>{strategy.format(millis)}</deadLetterStrategy></policyEntry>"
        for queue, millis in (("long", 600_000), ("short", 1))
    ]
    with BrokerFromXml(policies(*rules)) as broker, Client(broker.port) as client:
        for queue in "short", "long":
            client.send(f"/queue/{queue}", queue, {"expires": str(int(time.time() * 1000) + 1000)})
        time.sleep(4)
        client.subscribe("/queue/short_DLQ")
        client.subscribe("/queue/long_DLQ")
        assert texts(client.take(1, 30) + client.drain(1)) == ["long"]


def test_dead_letters_expire_where_the_strategy_has_an_expiration():
    """People set it so that a dead-letter queue that nobody reads does not fill the store."""
    strategy = '<deadLetterStrategy><sharedDeadLetterStrategy expiration="2000"/></deadLetterStrategy>'
    rules = policies(
        f'<policyEntry queue="orders" expireMessagesPeriod="500">{strategy}</policyEntry>',
        '<policyEntry queue="ActiveMQ.DLQ" expireMessagesPeriod="500"/>',
    )
    with BrokerFromXml(rules) as broker, Client(broker.port) as client:
        client.send("/queue/orders", "stale", PERSISTENT | {"expires": str(int(time.time() * 1000) + 500)})
        time.sleep(8)
        client.subscribe("/queue/ActiveMQ.DLQ")
        assert texts(client.drain(2)) == []


def test_non_persistent_messages_are_dead_lettered_where_the_strategy_asks_for_it():
    """Without `processNonPersistent`, a failed message of a STOMP producer leaves no trace."""
    strategy = '<deadLetterStrategy><sharedDeadLetterStrategy processNonPersistent="true"/></deadLetterStrategy>'
    rule = policies(f'<policyEntry queue="&gt;" expireMessagesPeriod="500">{strategy}</policyEntry>')
    with BrokerFromXml(rule) as broker, Client(broker.port) as client:
        client.subscribe("/queue/ActiveMQ.DLQ")
        client.send("/queue/orders", "stale", {"expires": str(int(time.time() * 1000) + 500)})
        assert texts(client.drain(5)) == ["stale"]


def test_the_broker_can_give_messages_a_lifetime_and_cap_it():
    """Operators who do not control the producers keep the store from filling in this way."""
    plugin = '<plugins><timeStampingBrokerPlugin zeroExpirationOverride="1000" ttlCeiling="1000"/></plugins>'
    with BrokerFromXml(plugin) as broker, Client(broker.port) as client:
        client.send("/queue/readings", "for ever")
        client.send("/queue/readings", "for an hour", PERSISTENT | {"expires": str(int(time.time() + 3600) * 1000)})
        time.sleep(3)
        client.subscribe("/queue/readings")
        assert texts(client.drain(2)) == []


def test_a_client_takes_over_its_id_where_link_stealing_is_allowed():
    """A subscriber whose network dropped comes back while its old connection still looks open."""
    port = free_port()
    connector = f'<transportConnector uri="stomp://{HOST}:{port}?allowLinkStealing=true"/>'
    identity, durable = {"client-id": "till"}, {"activemq.subscriptionName": "prices"}
    with BrokerFromXml(connectors=connector), Client(port, identity) as old:
        old.subscribe("/topic/prices", headers=durable)
        with Client(port, identity) as new:
            new.subscribe("/topic/prices", headers=durable)
            new.send("/topic/prices", "1")
            assert texts(new.take(1)) == ["1"]


def test_non_persistent_messages_beyond_a_queues_memory_limit_go_to_disk():
    """Older stock files give each queue 1 MB, and STOMP's messages are not persistent by default."""
    limit = policies('<policyEntry queue="&gt;" producerFlowControl="true" memoryLimit="1mb"/>')
    with BrokerFromXml(limit) as broker, Client(broker.port) as producer, Client(broker.port) as consumer:
        producer.send_all("/queue/jobs", (f"{number:<10240}" for number in range(500)), {})
        consumer.subscribe("/queue/jobs")
        assert [int(text) for text in texts(consumer.take(500))] == list(range(500))


def test_a_virtual_topic_may_have_another_name_and_prefix():
    """Applications have these queue names built in."""
    renamed = virtual('<virtualTopic name="events.&gt;" prefix="Sub.*."/>')
    with BrokerFromXml(renamed) as broker, Client(broker.port) as billing, Client(broker.port) as mail:
        billing.subscribe("/queue/Sub.billing.events.orders")
        mail.subscribe("/queue/Sub.mail.events.orders")
        mail.send_all("/topic/events.orders", ["1", "2"])
        assert texts(billing.drain(3)) == texts(mail.drain()) == ["1", "2"]


def test_a_selector_aware_virtual_topic_copies_only_what_a_consumer_selects():
    aware = virtual('<virtualTopic name="VirtualTopic.&gt;" selectorAware="true"/>')
    with BrokerFromXml(aware) as broker, Client(broker.port) as client:
        client.subscribe("/queue/Consumer.a.VirtualTopic.x", headers={"selector": "colour = 'red'"})
        for colour in ("blue", "red"):
            client.send("/topic/VirtualTopic.x", colour, {"colour": colour})
        client.subscribe("/queue/Consumer.a.VirtualTopic.x")
        assert texts(client.drain(2)) == ["red"]
