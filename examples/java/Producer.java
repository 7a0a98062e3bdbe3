import java.util.List;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Usage: Producer URL QUEUE BODY... */
public final class Producer {
    public static void main(String[] arguments) throws JMSException {
        Connection connection = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        try {
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            MessageProducer producer = session.createProducer(session.createQueue(arguments[1]));
            for (String body : List.of(arguments).subList(2, arguments.length)) {
                // Persistent by default: this returns once the message is on disk.
                producer.send(session.createTextMessage(body));
            }
        } finally {
            connection.close();
        }
    }
}
