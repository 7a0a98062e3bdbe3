// Usage: node round_trip.js URL DESTINATION
// Sends three messages, takes them back, waits for heart-beats, and prints what came as JSON.
"use strict";

const { Client } = require("@stomp/stompjs");
const WebSocket = require("ws");

const [url, destination] = process.argv.slice(2);

/** @param {unknown} error */
function fail(error) {
  console.error(error);
  process.exit(1);
}

async function main() {
  const client = new Client({
    webSocketFactory: () => new WebSocket(url, ["v12.stomp", "v11.stomp"]),
    connectHeaders: { login: "app", passcode: "secret" },
    heartbeatIncoming: 200,
    heartbeatOutgoing: 20000,
    heartbeatToleranceMultiplier: 100,
    splitLargeFrames: true,
    maxWebSocketChunkSize: 16 * 1024,
    onStompError: (frame) => fail(frame.headers.message),
    onWebSocketError: fail,
  });
  await new Promise((resolve) => {
    client.onConnect = resolve;
    client.activate();
  });

  client.publish({ destination, body: "€123", headers: { note: "a:b" } });
  client.publish({ destination, body: "é".repeat(50 * 1024) });
  client.publish({ destination, binaryBody: Uint8Array.of(0, 255, 10) });
  /** @type {{note: string | undefined, hex: string}[]} */
  const messages = [];
  await new Promise((resolve) => {
    /** @param {import("@stomp/stompjs").IMessage} message */
    const take = (message) => {
      message.ack();
      const count = messages.push({ note: message.headers.note, hex: Buffer.from(message.binaryBody).toString("hex") });
      if (count === 3) resolve(undefined);
    };
    client.subscribe(destination, take, { ack: "client-individual" });
  });
  await new Promise((resolve) => client.webSocket.on("message", (data) => String(data) === "\n" && resolve(undefined)));

  const version = client.connectedVersion;
  await client.deactivate();
  console.log(JSON.stringify({ version, messages }));
}

main().catch(fail);
