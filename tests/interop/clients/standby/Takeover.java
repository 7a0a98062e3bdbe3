import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.*;
import java.util.function.IntSupplier;
import javax.jms.*;

/** Applications on a `failover:` URL, while standby.py breaks the master, the standby or their database. */
public class Takeover extends Case {
    public void aStreamOutlivesEveryFault() throws Exception {
        expectFaults();
        String both = failover(url("a"), url("twin"));
        List<String> live = collect(appAt(both, AUTO).consumer(queue));
        App sender = appAt(both, AUTO);
        App worker = appAt(both + "&" + REDELIVER_AT_ONCE, TRANSACTED);
        AtomicBoolean sending = new AtomicBoolean(true), working = new AtomicBoolean(true);
        AtomicInteger sent = new AtomicInteger(), worked = new AtomicInteger();

        Future<Void> producing = inBackground(() -> {
            for (; sending.get(); sent.incrementAndGet()) {
                String number = String.valueOf(sent.get());
                sender.send(queue, number).send(queue(".stored"), number).send(queue(".work"), number);
                Thread.sleep(10);
            }
        });
        Future<Void> forwarding = inBackground(() -> {
            MessageConsumer work = worker.consumer(queue(".work"));
            while (working.get()) {
                forward(work, worker, worked);
            }
        });
        for (int round = Integer.parseInt(settings.get("rounds")); ; round--) {
            awaitProgress("the producer", sent::get, producing);
            awaitProgress("the listener", live::size, producing);
            awaitProgress("the worker", worked::get, forwarding);
            if (round == 0) {
                break;
            }
            Runner.ask("disturb", settings.get("fault"));
        }
        sending.set(false);
        producing.get();
        List<String> all = numbers(sent.get());
        eventually("the listener has the last message", () -> live.contains(all.get(all.size() - 1)));
        equal(all, live);

        // A failover client hides repeats from its application, unless it is told not to.
        App reader = appAt(both + "&jms.checkForDuplicates=false", AUTO);
        expectOnly(reader.consumer(queue(".stored")), all);
        List<String> results = collect(reader.consumer(queue(".results")));
        eventually("all the work is done", () -> results.size() >= all.size());
        working.set(false);
        forwarding.get();
        worker.close();
        expectNothing(appAt(both, AUTO).consumer(queue(".work")));
        equal(all, merged(results));
    }

    private static void awaitProgress(String who, IntSupplier count, Future<Void> task) throws Exception {
        int goal = count.getAsInt() + 5;
        eventually(who + " goes on", () -> {
            if (task.isDone()) {
                task.get();
            }
            return count.getAsInt() >= goal;
        });
    }

    /** Turns one message into one result, in a transaction. */
    private void forward(MessageConsumer work, App worker, AtomicInteger worked) throws JMSException {
        Message message = work.receive(100);
        if (message == null) {
            return;
        }
        try {
            worker.send(queue(".results"), body(message));
            worker.commit();
            worked.incrementAndGet();
        } catch (TransactionRolledBackException lostWithItsConnection) {
            // The message comes again, unless the commit took effect after all.
        } catch (javax.jms.IllegalStateException markedForRollbackByTheClient) {
            worker.session.rollback();
        }
    }
}
