//! A program with a broker inside: one task places orders, and another works them off.
//!
//! ```sh
//! cargo run --example embedded                                  # in memory
//! cargo run --example embedded -- data/shop                     # on a journal
//! cargo run --example embedded -- postgres://mq@localhost/mq    # on a database
//! ```

use ferrymq::embedded::{Config, Consumer, Error, Message, Node, Producer};

const ORDERS: &str = "queue://orders";
const DISHES: [&str; 3] = ["soup", "pizza", "cake"];

#[tokio::main]
async fn main() -> Result<(), Error> {
    let config = match std::env::args().nth(1) {
        None => Config::memory(),
        Some(url) if url.contains("://") => Config::sql(&url)?,
        Some(folder) => Config::journal(folder)?,
    };
    let node = Node::start(config).await?;
    tokio::try_join!(order(node.producer().await?), cook(node.consumer(ORDERS).await?))?;
    node.stop().await
}

async fn order(mut producer: Producer) -> Result<(), Error> {
    for (table, dish) in (1..).zip(DISHES) {
        producer.send(ORDERS, Message::text(dish).property("table", table)).await?;
    }
    Ok(())
}

async fn cook(mut consumer: Consumer) -> Result<(), Error> {
    for _ in DISHES {
        let order = consumer.receive().await?;
        let table = order.property("table").unwrap_or_default();
        println!("{} for table {table}", String::from_utf8_lossy(order.body()));
        // Until this returns, a crash brings the order back.
        consumer.acknowledge(order).await?;
    }
    Ok(())
}
