import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * Producers and one listener on one queue, through ActiveMQ's client with its default settings.
 *
 * <p>Arguments are NAME=VALUE. For each number of seconds on standard input, it runs a round, waits until all that
 * was sent has arrived, and prints the messages and the seconds that took. Each message must come once, in order
 * and intact, or it exits with 1.
 */
public final class Load {
    private static final int IN_FLIGHT = 2048;
    private static final int STAMP = 12;
    private static final int OFFSETS = 1 << 16;
    private static final int PATIENCE_SECONDS = 30;

    private final Map<String, String> options;
    private final int size;
    /** The messages in a transaction, or 0 for none. */
    private final int batch;
    private final byte[] noise;
    private final Semaphore room = new Semaphore(IN_FLIGHT);
    private final long[] expected;
    private final List<Sender> senders = new ArrayList<>();
    private final AtomicLong received = new AtomicLong();

    private Load(Map<String, String> options) throws JMSException {
        this.options = options;
        size = Integer.parseInt(options.get("size"));
        batch = Integer.parseInt(options.getOrDefault("batch", "0"));
        expected = new long[Integer.parseInt(options.getOrDefault("producers", "1"))];
        noise = new byte[OFFSETS + size];
        new Random(1).nextBytes(noise);
        Session session = connect();
        session.createConsumer(session.createQueue(options.get("name"))).setMessageListener(message -> {
            try {
                receive(message, session);
            } catch (JMSException | RuntimeException failure) {
                fail(failure.toString());
            }
        });
        for (int number = 0; number < expected.length; number++) {
            senders.add(new Sender(number));
        }
    }

    public static void main(String[] arguments) {
        Map<String, String> options = new HashMap<>();
        Arrays.stream(arguments).map(word -> word.split("=", 2)).forEach(pair -> options.put(pair[0], pair[1]));
        try (Scanner rounds = new Scanner(System.in)) {
            Load load = new Load(options);
            ExecutorService threads = Executors.newCachedThreadPool();
            while (rounds.hasNext()) {
                load.round(Double.parseDouble(rounds.next()), threads);
            }
        } catch (Exception failure) {
            fail(failure.toString());
        }
        System.exit(0);
    }

    private static void fail(String cause) {
        System.err.println("failed: " + cause);
        Runtime.getRuntime().halt(1);
    }

    private Session connect() throws JMSException {
        Connection connection = new ActiveMQConnectionFactory(options.get("url")).createConnection();
        connection.setExceptionListener(failure -> fail(failure.toString()));
        connection.start();
        return connection.createSession(batch > 0, batch > 0 ? Session.SESSION_TRANSACTED : Session.AUTO_ACKNOWLEDGE);
    }

    private void round(double seconds, ExecutorService threads) throws Exception {
        long began = System.nanoTime(), before = received.get(), end = began + (long) (seconds * 1e9), sent = 0;
        List<Callable<Long>> work = senders.stream().<Callable<Long>>map(sender -> () -> sender.sendUntil(end)).toList();
        for (Future<Long> count : threads.invokeAll(work)) {
            sent += count.get();
        }
        take(IN_FLIGHT);
        room.release(IN_FLIGHT);
        if (received.get() - before != sent) {
            fail(sent + " were sent, and " + (received.get() - before) + " received");
        }
        System.out.printf(Locale.ROOT, "%d %f%n", sent, (System.nanoTime() - began) / 1e9);
    }

    private void take(int messages) throws InterruptedException {
        if (!room.tryAcquire(messages, PATIENCE_SECONDS, TimeUnit.SECONDS)) {
            fail((IN_FLIGHT - room.availablePermits()) + " messages are missing");
        }
    }

    /** A body is its producer and sequence, and a stretch of noise that those choose. */
    private byte[] body(int producer, long sequence) {
        int offset = Math.floorMod(sequence * 40_503 + producer * 977L, OFFSETS);
        return ByteBuffer.allocate(size).putInt(producer).putLong(sequence).put(noise, offset, size - STAMP).array();
    }

    private void receive(Message message, Session session) throws JMSException {
        BytesMessage bytes = (BytesMessage) message;
        byte[] body = new byte[(int) bytes.getBodyLength()];
        bytes.readBytes(body);
        int producer = ByteBuffer.wrap(body).getInt();
        if (!Arrays.equals(body, body(producer, expected[producer]++))) {
            long sequence = ByteBuffer.wrap(body).getLong(4);
            fail("message " + sequence + " is damaged, or came in place of " + (expected[producer] - 1));
        }
        long count = received.incrementAndGet();
        if (batch == 0) {
            room.release();
        } else if (count % batch == 0) {
            session.commit();
            room.release(batch);
        }
    }

    private final class Sender {
        private final int number;
        private final Session session = connect();
        private final MessageProducer producer = session.createProducer(session.createQueue(options.get("name")));
        private long sequence;

        Sender(int number) throws JMSException {
            this.number = number;
            boolean persistent = "durable".equals(options.get("kind"));
            producer.setDeliveryMode(persistent ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT);
        }

        long sendUntil(long end) throws JMSException, InterruptedException {
            long first = sequence;
            int step = Math.max(batch, 1);
            while (System.nanoTime() < end) {
                take(step);
                for (int i = 0; i < step; i++) {
                    BytesMessage message = session.createBytesMessage();
                    message.writeBytes(body(number, sequence++));
                    producer.send(message);
                }
                if (batch > 0) {
                    session.commit();
                }
            }
            return sequence - first;
        }
    }
}
