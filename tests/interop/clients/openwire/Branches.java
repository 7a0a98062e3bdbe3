import java.util.Set;
import javax.jms.*;
import javax.transaction.xa.*;
import org.apache.activemq.ActiveMQXAConnectionFactory;

/** What transaction managers do beyond the plain two phases. */
public class Branches extends Case {
    public void twoConnectionsJoinOneBranchAndAThirdFinishesIt() throws Exception {
        App one = xaApp(), two = xaApp(), three = xaApp();
        check(resource(one).isSameRM(resource(two)), "one node is one resource");
        Xid xid = branch(one, "1", () -> one.send(queue, "a"));
        resource(two).start(xid, XAResource.TMJOIN);
        two.send(queue, "b");
        resource(two).end(xid, XAResource.TMSUCCESS);
        resource(three).prepare(xid);
        resource(three).commit(xid, false);
        expectQueued(queue, "a", "b");
    }

    public void aSuspendedBranchResumesAfterAnother() throws Exception {
        App app = xaApp();
        Xid outer = new Branch(name, "outer");
        resource(app).start(outer, XAResource.TMNOFLAGS);
        app.send(queue, "a");
        resource(app).end(outer, XAResource.TMSUSPEND);
        resource(app).commit(branch(app, "inner", () -> app.send(queue, "inner")), true);
        resource(app).start(outer, XAResource.TMRESUME);
        app.send(queue, "b");
        resource(app).end(outer, XAResource.TMSUCCESS);
        resource(app).commit(outer, true);
        expectQueued(queue, "inner", "a", "b");
    }

    public void votesAndErrorsHaveTheirCodes() throws Exception {
        App app = xaApp();
        XAResource resource = resource(app);
        equal(XAResource.XA_RDONLY, resource.prepare(branch(app, "empty", () -> {})));
        equal(XAException.XAER_NOTA, refused(XAException.class, () -> resource.rollback(new Branch(name, "no"))).errorCode);
        Xid xid = branch(app, "1", () -> app.send(queue, "x"));
        equal(XAException.XAER_PROTO, refused(XAException.class, () -> resource.commit(xid, false)).errorCode);
        resource.prepare(xid);
        resource.forget(xid);
        equal(Set.of(), prepared(app));
        expectEmpty(queue);
    }

    public void aCommitWhoseAnswerWasLostTakesEffectOnce() throws Exception {
        Cable cable = cable();
        App app = failingOver(cable), observer = app();
        Xid xid = branch(app, "1", () -> app.send(queue, "x"));
        resource(app).prepare(xid);
        cable.loseReplies();
        var committing = inBackground(() -> resource(app).commit(xid, false));
        eventually("the node has committed", () -> !browse(observer.session.createBrowser(queue)).isEmpty());
        cable.snap();
        committing.get();
        app.close();
        expectQueued(queue, "x");
    }

    public void aPreparedBranchIsCommittedOnceAfterACrashAndItsReplay() throws Exception {
        app().send(queue, "x");
        App app = failingOver(cable());
        MessageConsumer input = app.consumer(queue);
        Xid xid = branch(app, "1", () -> app.send(queue(".out"), next(input)));
        resource(app).prepare(xid);
        crashAndRestart("a");
        resource(app).commit(xid, false);
        app.close();
        expectQueued(queue(".out"), "x");
        expectEmpty(queue);
    }

    public void aBranchThatLostItsAcknowledgementsInAReconnectRollsBack() throws Exception {
        app().send(queue, "x");
        Cable cable = cable();
        App app = failingOver(cable);
        MessageConsumer input = app.consumer(queue);
        Xid xid = branch(app, "1", () -> app.send(queue(".out"), next(input)));
        input.close();
        cable.snap();
        roundTrip(app);
        equal(XAException.XA_RBROLLBACK, refused(XAException.class, () -> resource(app).prepare(xid)).errorCode);
        app.close();
        expectEmpty(queue(".out"));
        expectQueued(queue, "x");
    }

    private static App failingOver(Cable cable) throws JMSException {
        XAConnection connection = new ActiveMQXAConnectionFactory(failover(cable.url())).createXAConnection();
        return new App(connection, connection.createXASession());
    }
}
