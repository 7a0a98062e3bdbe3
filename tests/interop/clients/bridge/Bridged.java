import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.*;
import javax.jms.*;

/** What `ferrymq bridge` keeps of a message. `a` is an ActiveMQ broker, and `ferry` a FerryMQ node. */
public class Bridged extends Case {
    private static final String[][] THERE_AND_BACK_TWICE = {{"a", "ferry"}, {"ferry", "a"}, {"a", "ferry"}, {"ferry", "a"}};

    public void everyKindOfBodyAndPropertyKeepsItsTypeEitherWay() throws Exception {
        for (String options : List.of("jms.useCompression=false", "jms.useCompression=true")) {
            for (String[] ends : Arrays.copyOf(THERE_AND_BACK_TWICE, 2)) {
                App producer = appAt(url(ends[0], options), AUTO);
                Message[] messages = Samples.everyKind(producer);
                producer.send(queue, messages);
                move(ends, messages.length);
                App app = appAt(url(ends[1]), AUTO);
                Samples.expectEveryKind(app, app.consumer(queue));
                app.close();
            }
        }
    }

    public void aMessageKeepsItsHeadersAndIsNotTakenForADuplicateWhereItHasBeenBefore() throws Exception {
        App app = app();
        Message sent = app.text("x", "JMSXGroupID", "group", "JMSXGroupSeq", 3, "_AMQ_DUPL_ID", "once");
        sent.setJMSCorrelationID(Samples.TEXT);
        sent.setJMSType("order");
        sent.setJMSReplyTo(topic);
        app.producer.send(queue, sent, DeliveryMode.PERSISTENT, 7, 600_000);
        for (String[] ends : THERE_AND_BACK_TWICE) {
            move(ends, 1);
            App there = appAt(url(ends[1]), AUTO);
            equal(headers(sent), headers((Message) there.session.createBrowser(queue).getEnumeration().nextElement()));
            there.close();
        }
        expectOnly(app.consumer(queue), "x");
    }

    public void aMessageThatWasScheduledAndIsDueDoesNotWaitAgain() throws Exception {
        App app = app();
        // With a job's id, ActiveMQ takes it for one that has been fired.
        app.send(queue, app.text("due", "AMQ_SCHEDULED_DELAY", 3_600_000L, "scheduledJobId", "job"));
        move(THERE_AND_BACK_TWICE[0], 1);
        expectOnly(appAt(url("ferry"), AUTO).consumer(queue), "due");
    }

    private static List<Object> headers(Message message) throws JMSException {
        return List.of(
                message.getJMSMessageID(), message.getJMSTimestamp(), message.getJMSExpiration(),
                message.getJMSDestination(), message.getJMSReplyTo(), message.getJMSCorrelationID(),
                message.getJMSType(), message.getJMSDeliveryMode(), message.getJMSPriority(),
                message.getJMSRedelivered(), message.getStringProperty("JMSXGroupID"),
                message.getIntProperty("JMSXGroupSeq"), message.getStringProperty("_AMQ_DUPL_ID"));
    }

    /** Runs bridges until they have moved that many, since a busy broker may be slower than one's time-out. */
    private void move(String[] ends, int count) throws Exception {
        int moved = 0;
        for (int attempt = 0; attempt < 30 && moved < count; attempt++) {
            String[] command = {
                settings.get("program"), "bridge", "queue://" + name, "--from", url(ends[0]), "--to", url(ends[1]),
                "--timeout", "500ms"
            };
            Process bridge = new ProcessBuilder(command).redirectErrorStream(true).start();
            String output = new String(bridge.getInputStream().readAllBytes(), UTF_8);
            check(bridge.waitFor() == 0 && output.startsWith("Moved "), output);
            moved += Integer.parseInt(output.split(" ")[1]);
        }
        equal(count, moved);
    }
}
