import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** The applications of three sites, while test_three_sites.py replaces the broker `x` by the node `nx`, and so on. */
public class Migration extends Case {
    private static final List<String> SITES = List.of("x", "y", "z");
    private static final Queue JOBS = new ActiveMQQueue("jobs"), REQUESTS = new ActiveMQQueue("requests");
    private static final Topic NEWS = new ActiveMQTopic("news"), EVENTS = new ActiveMQTopic("VirtualTopic.events");

    /** What is confirmed to a producer must reach the queue's consumers, and each site's subscription and group. */
    private final Set<String> confirmed = ConcurrentHashMap.newKeySet();
    private final Set<String> received = ConcurrentHashMap.newKeySet(), unflagged = ConcurrentHashMap.newKeySet();
    private final List<String> repeated = new CopyOnWriteArrayList<>();
    private final AtomicInteger serial = new AtomicInteger();
    private final Map<String, Site> sites = new HashMap<>();
    private final Map<String, App> subscribers = new HashMap<>();

    private final class Site {
        final List<App> apps = new ArrayList<>();
        final String at;
        Future<Void> producing;
        volatile boolean stopped;

        Site(String site, String at) throws Exception {
            this.at = at;
            record(open(), JOBS, "jobs");
            record(open(), new ActiveMQQueue("Consumer." + site + ".VirtualTopic.events"), "events " + site);
            serve(open(), REQUESTS);
        }

        App open() throws JMSException {
            apps.add(appAt(failover(url(at)), AUTO));
            return apps.get(apps.size() - 1);
        }

        void produce() throws JMSException {
            App app = open();
            producing = inBackground(() -> {
                while (!stopped) {
                    String body = String.valueOf(serial.incrementAndGet());
                    for (Destination to : List.of(JOBS, NEWS, EVENTS)) {
                        app.send(to, body);
                    }
                    confirmed.add(body);
                    Thread.sleep(50);
                }
            });
        }

        void stopProducing() throws Exception {
            stopped = true;
            producing.get();
        }

        void close() throws Exception {
            stopProducing();
            for (App app : apps) {
                app.close();
            }
        }
    }

    private void record(App app, Destination from, String owner) throws JMSException {
        record(app.consumer(from), owner);
    }

    private void record(MessageConsumer consumer, String owner) throws JMSException {
        listen(consumer, message -> {
            String copy = owner + " " + body(message);
            received.add(copy);
            if (!message.getJMSRedelivered() && !unflagged.add(copy)) {
                repeated.add(copy);
            }
        });
    }

    private void subscribe(String site, String at) throws JMSException {
        App app = appAt(failover(url(at)) + "&jms.clientID=" + site, AUTO);
        subscribers.put(site, app);
        record(app.session.createDurableSubscriber(NEWS, "feed"), "news " + site);
    }

    private void moveClients(String site, String to) throws Exception {
        sites.get(site).close();
        sites.put(site, new Site(site, to));
        sites.get(site).produce();
        Thread.sleep(1000);
    }

    private void expectAnswersEverywhere() throws Exception {
        for (Site site : sites.values()) {
            App asker = appAt(url(site.at), AUTO);
            Queue answers = asker.session.createTemporaryQueue();
            MessageConsumer replies = asker.consumer(answers);
            Thread.sleep(QUIET);
            Message request = asker.text("ask");
            request.setJMSReplyTo(answers);
            asker.send(REQUESTS, request);
            expect(replies, "ASK");
            asker.close();
        }
    }

    private List<String> missing() {
        List<String> owners = new ArrayList<>(List.of("jobs"));
        SITES.forEach(site -> owners.addAll(List.of("news " + site, "events " + site)));
        return confirmed.stream().flatMap(body -> owners.stream().map(owner -> owner + " " + body))
                .filter(copy -> !received.contains(copy)).sorted().toList();
    }

    public void threeBrokersAreReplacedOneByOneUnderLoad() throws Exception {
        expectFaults();
        for (String site : SITES) {
            sites.put(site, new Site(site, site));
            subscribe(site, site);
        }
        Runner.ask("disturb", "await-brokers");
        for (Site site : sites.values()) {
            site.produce();
        }
        for (String site : SITES) {
            String node = "n" + site;
            Runner.ask("disturb", "join " + site);
            if (site.equals("z")) {
                crashAndRestart(site);
            }
            moveClients(site, node);
            if (site.equals("y")) {
                moveClients(site, site);
                crashAndRestart("nx");
                moveClients(site, node);
            }
            subscribers.get(site).close();
            Runner.ask("disturb", "retire " + site);
            subscribe(site, node);
            expectAnswersEverywhere();
        }
        for (Site site : sites.values()) {
            site.stopProducing();
        }
        for (long end = System.nanoTime() + PATIENCE * 1_000_000; !missing().isEmpty() && System.nanoTime() < end; ) {
            Thread.sleep(QUIET);
        }
        check(confirmed.size() > 200, "there was a load");
        equal(List.of(), missing());
        equal(List.of(), repeated);
    }
}
