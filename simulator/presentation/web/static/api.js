// Requests. A failed one throws an Error whose message is for the user.

async function lastLine(response, onProgress) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let text = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return JSON.parse(text);
    text += value;
    for (let end; (end = text.indexOf("\n")) >= 0; text = text.slice(end + 1)) {
      const line = JSON.parse(text.slice(0, end));
      if (!("progress" in line)) return line;
      onProgress?.(line);
    }
  }
}

export async function ask(path, body, { signal, onProgress } = {}) {
  let answer;
  try {
    const sending = body ? { method: "POST", body: JSON.stringify(body) } : {};
    answer = await lastLine(await fetch(`api/${path}`, { signal, ...sending }), onProgress);
  } catch {
    answer = { error: "the server does not answer. Is it still running?" };
  }
  signal?.throwIfAborted(); // so a late reply never overwrites a newer one
  if (answer.error) throw Object.assign(new Error(answer.error), { missing: answer.missing });
  return answer;
}
