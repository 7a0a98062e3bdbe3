import java.util.List;
import java.util.Map;
import javax.jms.*;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.openwire.OpenWireFormat;

/** What the client's own wire format says was agreed, and the limits that come with that. */
public class Negotiation extends Case {
    public void aDefaultClientGetsVersion12TightAndCached() throws Exception {
        equal(List.of(12, true, true), agreed(app()));
    }

    public void aClientGetsNoMoreThanItOffers() throws Exception {
        equal(List.of(9, false, true), agreed(app("wireFormat.version=9", "wireFormat.tightEncodingEnabled=false")));
        equal(List.of(12, true, false), agreed(app("wireFormat.cacheEnabled=false")));
    }

    public void everyOtherWireOptionWorks() throws Exception {
        for (String option : List.of("wireFormat.sizePrefixDisabled=true", "wireFormat.stackTraceEnabled=false",
                "wireFormat.maxInactivityDuration=0", "wireFormat.cacheSize=0", "wireFormat.cacheSize=20000",
                "wireFormat.tightEncodingEnabled=false&wireFormat.cacheEnabled=false&wireFormat.version=9",
                "jms.alwaysSyncSend=true&jms.sendAcksAsync=false&jms.dispatchAsync=false",
                "jms.watchTopicAdvisories=false&jms.alwaysSessionAsync=false")) {
            Samples.exchange(app(option), app(option), queue);
        }
        Samples.exchange(appAt(url("a").replace("tcp:", "nio:"), AUTO), app(), queue);
    }

    public void nestedPropertiesAndCharactersArrive() throws Exception {
        Map<String, Object> nested = Map.of("list", List.of(1, "two", Map.of("three", 3.0)));
        App app = app();
        app.send(queue, app.text("x", "nested", nested, "letter", 'ß', "emoji", "🚢", "nothing", null));
        Message received = expectQueued(queue, "x").get(0);
        equal(nested, received.getObjectProperty("nested"));
        equal(List.of('ß', "🚢"), List.of(received.getObjectProperty("letter"), received.getObjectProperty("emoji")));
        equal(null, received.getObjectProperty("nothing"));
    }

    public void aBodyBeyondTheLimitThrowsAndLeavesTheConnectionUsable() throws Exception {
        String large = "x".repeat(Integer.parseInt(settings.get("message_size")) + 1);
        for (App app : List.of(app(), app("jms.useCompression=true"))) {
            String cause = refused(JMSException.class, () -> app.send(queue, large)).getMessage();
            check(cause.contains("message_size"), "the limit is named: " + cause);
            app.send(queue, "small");
        }
        expectQueued(queue, "small", "small");
    }

    public void whatIsNotSupportedThrows() throws Exception {
        App app = app();
        Message blob = ((ActiveMQSession) app.session).createBlobMessage(new java.net.URL("file:/nowhere"));
        check(refused(JMSException.class, () -> app.send(queue, blob)).getMessage().contains("blob"), "it says why");
        refused(JMSException.class, () -> app.send(app.session.createTopic("ActiveMQ.Scheduler.Management"), "x"));
        refused(InvalidDestinationException.class, () -> app.send(queue(".>"), "x"));
        refused(InvalidSelectorException.class, () -> app.session.createConsumer(queue, "XPATH '/a'"));
        expect(app.send(queue, "usable").consumer(queue), "usable");
    }

    private static List<Object> agreed(App app) {
        var format = (OpenWireFormat) app.connection.getTransport().getWireFormat();
        return List.of(format.getVersion(), format.isTightEncodingEnabled(), format.isCacheEnabled());
    }
}
