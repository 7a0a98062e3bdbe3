// Usage: node producer.js HOST PORT QUEUE BODY...
"use strict";

const { promisify } = require("node:util");
const stompit = require("stompit");

/**
 * @param {string[]} words
 * @returns {Promise<void>}
 */
async function main([host, port, queue, ...bodies]) {
  const client = await promisify(stompit.connect)({ host, port: Number(port) });
  for (const body of bodies) {
    // The receipt comes once the message is on disk.
    const headers = { destination: `/queue/${queue}`, persistent: "true" };
    await new Promise((onReceipt) => client.send(headers, { onReceipt }).end(body));
  }
  await promisify(client.disconnect).call(client);
}

main(process.argv.slice(2));
