// The search reads - + : ^ and ~ as operators, so it would fail on a flag such as --multiple-of.
// Its index drops the dashes that begin a word, and keeps those inside one.
document.addEventListener("DOMContentLoaded", () => {
    const send = searchWorker.postMessage.bind(searchWorker);
    searchWorker.postMessage = ({ query }) => {
        const words = query.replace(/(^|\s)-+/g, "$1");
        send({ query: words.replace(/[-+:^~]/g, "\\$&") });
    };
});
