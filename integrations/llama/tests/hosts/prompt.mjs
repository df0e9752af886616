// An ordinary user of node-llama-cpp, which prints how likely each token is after a prompt.
// Usage: node prompt.mjs MODEL
import { getLlama } from "node-llama-cpp";

const llama = await getLlama({ gpu: "vulkan", build: "never" });
const model = await llama.loadModel({ modelPath: process.argv[2], gpuLayers: 1 });
const context = await model.createContext({ contextSize: 256, flashAttention: false, threads: 1 });
const prompt = Array.from({ length: 40 }, (_, at) => 3 + at);
const results = context.getSequence().evaluateWithMetadata(prompt, { probabilities: true });
for await (const { probabilities } of results) {
    console.log(JSON.stringify([...probabilities]));
    break;
}
await llama.dispose();
