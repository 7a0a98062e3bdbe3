import java.util.*;
import javax.jms.*;
import javax.jms.Queue;

/** The Java halves of test_network.py. `old` is an ActiveMQ broker, and `b` a node. */
public class Linked extends Case {
    private static final String[][] BOTH_WAYS = {{"old", "b"}, {"b", "old"}};

    public void everyKindOfBodyAndPropertyCrossesCompressedOrNot() throws Exception {
        for (String options : List.of("jms.useCompression=false", "jms.useCompression=true")) {
            for (String[] ends : BOTH_WAYS) {
                Queue own = queue("." + ends[0] + options.length());
                App producer = appAt(url(ends[0], options), AUTO);
                producer.send(own, Samples.everyKind(producer));
                App app = appAt(url(ends[1]), AUTO);
                Samples.expectEveryKind(app, app.consumer(own));
            }
        }
    }

    public void aRequestKeepsItsIdAndIsAnsweredThroughATemporaryQueueOrTopic() throws Exception {
        for (String[] ends : BOTH_WAYS) {
            App asker = appAt(url(ends[0]), AUTO), server = appAt(url(ends[1]), AUTO);
            Queue requests = queue("." + ends[0]);
            MessageConsumer incoming = server.consumer(requests);
            for (Destination answers : List.of(asker.session.createTemporaryQueue(), asker.session.createTemporaryTopic())) {
                MessageConsumer replies = asker.consumer(answers);
                // As between two ActiveMQ brokers, a topic's subscriber must be known there before the reply is sent.
                Thread.sleep(answers instanceof Topic ? 3 * QUIET : 0);
                Message request = asker.text("question");
                request.setJMSReplyTo(answers);
                asker.send(requests, request);
                Message received = next(incoming);
                equal(request.getJMSMessageID(), received.getJMSMessageID());
                server.send(received.getJMSReplyTo(), "answer");
                expectOnly(replies, "answer");
            }
        }
    }

    public void aDurableSubscriberGetsWhatWasSentOnTheOtherSideWhileItWasAway() throws Exception {
        for (String[] ends : BOTH_WAYS) {
            String there = url(ends[1], "jms.clientID=" + name);
            Topic own = topic("." + ends[0]);
            App producer = appAt(url(ends[0]), AUTO), first = appAt(there, AUTO);
            MessageConsumer early = first.session.createDurableSubscriber(own, "feed");
            eventually("the subscription is known", () -> {
                producer.send(own, "probe");
                return early.receive(QUIET) != null;
            });
            while (early.receive(QUIET) != null) {
                continue;
            }
            first.close();
            producer.send(own, "one", "two");
            App second = appAt(there, AUTO);
            expectOnly(second.session.createDurableSubscriber(own, "feed"), "one", "two");
            second.close();
        }
    }
}
