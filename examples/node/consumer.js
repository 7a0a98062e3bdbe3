// Usage: node consumer.js HOST PORT QUEUE COUNT
"use strict";

const { promisify } = require("node:util");
const stompit = require("stompit");

/**
 * @param {string[]} words
 * @returns {Promise<void>}
 */
async function main([host, port, queue, count]) {
  const client = await promisify(stompit.connect)({ host, port: Number(port) });
  let left = Number(count);
  client.subscribe({ destination: `/queue/${queue}`, ack: "client-individual" }, async (error, message) => {
    if (error) throw error;
    const body = await promisify(message.readString).call(message, "utf-8");
    // What is not acknowledged goes back to the queue.
    if (left === 0) return;
    console.log(body);
    client.ack(message);
    if (--left === 0) client.disconnect();
  });
}

main(process.argv.slice(2));
