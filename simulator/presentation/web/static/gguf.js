// Read a GGUF file's header in the browser, and leave out its vocabulary. No weight is sent.

const SIZES = [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8]; // by value type
const [STRING, ARRAY] = [8, 9];
const READS = [1, 16, 128].map(mib => mib * 2 ** 20);

/** Throws a RangeError where the bytes end first. */
function stripped(bytes) {
  const view = new DataView(bytes.buffer);
  const isLittle = view.getUint32(4, true) < 2 ** 16;
  let at = 8;
  const short = () => view.getUint32((at += 4) - 4, isLittle);
  const long = () => Number(view.getBigUint64((at += 8) - 8, isLittle));
  const skip = count => { at += count; };

  function skipValue(type) {
    if (type === STRING) return skip(long());
    if (type !== ARRAY) return skip(SIZES[type] ?? Infinity);
    const [inner, count] = [short(), long()];
    if (inner !== STRING) return skip(count * (SIZES[inner] || Infinity));
    for (let n = 0; n < count; n++) skip(long());
  }

  const [tensors, keys, kept] = [long(), long(), []];
  for (let n = 0; n < keys; n++) {
    const [start, length] = [at, long()];
    const name = new TextDecoder().decode(bytes.subarray(at, at + Math.min(length, 64)));
    skip(length);
    skipValue(short());
    if (!name.startsWith("tokenizer.")) kept.push(bytes.subarray(start, at));
  }
  const start = at;
  for (let n = 0; n < tensors; n++) {
    skip(long());
    skip(8 * short() + 4);
    long();
  }
  const opening = bytes.slice(0, 24);
  new DataView(opening.buffer).setBigUint64(16, BigInt(kept.length), isLittle);
  return { header: new Blob([opening, ...kept, bytes.subarray(start, at)]), length: at };
}

export const base64 = blob => new Promise(resolve => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
  reader.readAsDataURL(blob);
});

/** Of a file that is not a whole GGUF, the start is sent, and the server says what it is. */
export async function shardOf(file) {
  for (const size of await file.slice(0, 4).text() === "GGUF" ? READS : []) {
    try {
      const { header, length } = stripped(new Uint8Array(await file.slice(0, size).arrayBuffer()));
      return { header: await base64(header), file_bytes: file.size - length + header.size };
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      if (size >= file.size) throw new Error(`${file.name} is cut short: it ends at byte ${file.size.toLocaleString("en")}, inside its header`);
    }
  }
  return { header: await base64(file.slice(0, 64)), file_bytes: file.size };
}
