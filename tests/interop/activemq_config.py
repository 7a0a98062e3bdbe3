"""Turns a topology into ActiveMQ Classic's XML, set up as its documentation advises for a network."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

LIB = "/usr/share/activemq/lib"
JSON_JARS = "/usr/share/java/xstream.jar:/usr/share/java/jettison.jar"  # for advisories over STOMP
Entry = dict[str, Any]


def command(topology: Entry, name: str, folder: Path) -> list[str]:
    config = folder / f"{name}.xml"
    config.write_text(_broker(topology, name, folder))
    return command_for(config)


def command_for(config: Path) -> list[str]:
    logging = config.with_suffix(".log4j")
    logging.write_text(
        "log4j.rootLogger=INFO,out\nlog4j.appender.out=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.out.layout=org.apache.log4j.SimpleLayout\n"
    )
    return [
        "java",
        *os.environ.get("ACTIVEMQ_OPTS", "-Xmx1g -XX:TieredStopAtLevel=1 -XX:+UseSerialGC").split(),
        f"-Dlog4j.configuration=file:{logging}",
        *("-cp", f"{LIB}/*:{LIB}/optional/*:{JSON_JARS}"),
        *("org.apache.activemq.console.command.ShellCommand", "start", f"xbean:file:{config}"),
    ]


def _bytes(size: str) -> int:
    match = re.fullmatch(r"(\d+)([KMG])iB", size)
    assert match, size
    return int(match[1]) << (10 * ("KMG".index(match[2]) + 1))


def _millis(duration: str) -> int:
    match = re.fullmatch(r"(\d+)(m?)s", duration)
    assert match, duration
    return int(match[1]) * (1 if match[2] else 1000)


def _split(destination: str) -> tuple[str, str]:
    kind, name = destination.split("://")
    return kind, quoteattr(name)


def _list(tag: str, destinations: list[str]) -> str:
    items = "".join(f"<{kind} physicalName={name}/>" for kind, name in map(_split, destinations))
    return f"<{tag}>{items}</{tag}>" if items else ""


def _connector(link: Entry, node_count: int) -> str:
    peer = link.get("to") or link["between"][1]
    return (
        f'<networkConnector name="to-{peer}" duplex="{str("between" in link).lower()}"'
        f' uri="static:(tcp://{link["dial"]})?initialReconnectDelay=500&amp;useExponentialBackOff=false"'
        f' networkTTL="{node_count}" messageTTL="-1" decreaseNetworkConsumerPriority="true"'
        ' suppressDuplicateQueueSubscriptions="true">'
        f"{_list('dynamicallyIncludedDestinations', link.get('include', []))}"
        f"{_list('excludedDestinations', link.get('exclude', []))}</networkConnector>"
    )


def _policy(rule: Entry) -> str:
    kind, name = _split(rule["match"])
    limit = f' memoryLimit="{_bytes(rule["memory_limit"])}"' if "memory_limit" in rule else ""
    replay = '<conditionalNetworkBridgeFilterFactory replayWhenNoConsumers="true"/>'
    body = f"<networkBridgeFilterFactory>{replay}</networkBridgeFilterFactory>" if kind == "queue" else ""
    if "store_limit" in rule:  # a queue that may not page out makes its producers wait at its memory limit
        limit = f' memoryLimit="{_bytes(rule["store_limit"])}"'
        body += "<pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>"
    if "dead_letter" in rule:
        target = _list("deadLetterQueue", [rule["dead_letter"]])
        strategy = f"<sharedDeadLetterStrategy>{target}</sharedDeadLetterStrategy>"
        body += f"<deadLetterStrategy>{strategy}</deadLetterStrategy>"
    if "history" in rule:
        history = f'<fixedCountSubscriptionRecoveryPolicy maximumSize="{rule["history"]}"/>'
        body += f"<subscriptionRecoveryPolicy>{history}</subscriptionRecoveryPolicy>"
    order = ' prioritizedMessages="true"' if rule.get("prioritized") else ""
    return f'<policyEntry {kind}={name} expireMessagesPeriod="1000"{limit}{order}>{body}</policyEntry>'


def _composite(rule: Entry) -> str:
    kind, name = _split(rule["match"])
    tag = f"composite{kind.title()}"
    return f"<{tag} name={name}>{_list('forwardTo', rule['forward_to'])}</{tag}>"


def _redelivery(topology: Entry) -> str:
    entries = "".join(
        "<redeliveryPolicy {}={}".format(*_split(rule["match"]))
        + f' maximumRedeliveries="{retry["max"]}" useExponentialBackOff="true"'
        + ' initialRedeliveryDelay="{0}" redeliveryDelay="{0}"'.format(_millis(retry.get("delay", "1s")))
        + f' backOffMultiplier="{retry.get("backoff", 1)}"/>'
        for rule in topology.get("destinations", [])
        if (retry := rule.get("redelivery"))
    )
    return entries and (
        "<redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap>"
        f"<redeliveryPolicyEntries>{entries}</redeliveryPolicyEntries>"
        "</redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>"
    )


def _usage(limits: Entry) -> str:
    if "memory" not in limits:
        return ""
    memory = f'<memoryUsage><memoryUsage limit="{_bytes(limits["memory"])}"/></memoryUsage>'
    return f"<systemUsage><systemUsage>{memory}</systemUsage></systemUsage>"


def _security(topology: Entry) -> str:
    users = "".join(
        f"<authenticationUser username={quoteattr(u['name'])} password={quoteattr(u['password'])}"
        f' groups="{",".join([*u["groups"], "everyone"])}"/>'
        for u in topology.get("users", [])
    )
    if not users:
        return ""
    entries = "".join(
        "<authorizationEntry {}={}".format(*_split(rule["match"]))
        + "".join(f' {right}="{",".join(rule[right])}"' for right in ("read", "write", "admin") if right in rule)
        + "/>"
        for rule in topology.get("access", [])
    )
    access = entries and (
        f"<authorizationPlugin><map><authorizationMap><authorizationEntries>{entries}"
        '<authorizationEntry topic="ActiveMQ.Advisory.>" read="everyone" write="everyone" admin="everyone"/>'
        "</authorizationEntries></authorizationMap></map></authorizationPlugin>"
    )
    login = f"<simpleAuthenticationPlugin><users>{users}</users></simpleAuthenticationPlugin>"
    return login + access


def _broker(topology: Entry, name: str, folder: Path) -> str:
    node = topology["nodes"][name]
    data = folder / "data" / name
    rules = topology.get("destinations", [])
    dialled = [k for k in topology["links"] if (k.get("from") or k["between"][0]) == name]
    connectors = "".join(_connector(link, len(topology["nodes"])) for link in dialled)
    policies = "".join(map(_policy, [{"match": "queue://>"}, *rules]))
    composites = "".join(_composite(rule) for rule in rules if "forward_to" in rule)
    openwire, stomp = (url.removeprefix("tcp://") for url in node["listen"][:2])
    sync = "always" if node["store"].get("sync", "always") == "always" else "never"
    segment = _bytes(node["store"].get("segment_size", "32MiB"))
    plugins = _security(topology) + _redelivery(topology)
    limits = node.get("limits", {})
    frame = f"?wireFormat.maxFrameSize={_bytes(limits['message_size'])}" if "message_size" in limits else ""
    return f"""<beans xmlns="http://www.springframework.org/schema/beans"
  xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans
    http://www.springframework.org/schema/beans/spring-beans-2.0.xsd
    http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
<broker xmlns="http://activemq.apache.org/schema/core" brokerName="{name}" useJmx="false"
  dataDirectory="{data}" schedulerSupport="true" useVirtualDestSubs="true">
  <destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
    <virtualTopic/>{composites}
  </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>
  <destinationPolicy><policyMap><policyEntries>{policies}</policyEntries></policyMap></destinationPolicy>
  {connectors and f"<networkConnectors>{connectors}</networkConnectors>"}
  <persistenceAdapter><kahaDB directory="{data}/kahadb" journalDiskSyncStrategy="{sync}"
    journalMaxFileLength="{segment}" cleanupInterval="5000"/></persistenceAdapter>
  {plugins and f"<plugins>{plugins}</plugins>"}
  {_usage(limits)}
  <transportConnectors>
    <transportConnector name="openwire" uri="tcp://{openwire}{frame}"/>
    <transportConnector name="stomp" uri="stomp://{stomp}{frame}"/>
  </transportConnectors>
</broker>
</beans>
"""
