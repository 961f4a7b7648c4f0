// <unblur-brush layer="mask" image-id="1" src="…"> paints a mask or a region over an image.
//
// Gradio's ImageEditor loads and exports asynchronously, and its Undo and Clear remove the image.
// These strokes are plain data, which an event reads together with the other controls. A stroke is
// {points: [[x, y], …], diameter, is_eraser, is_box}, with lengths as fractions of the image's width.
window.unblurBrush = {
    layersByImageId: {},
    getLayers(imageId) {
        return (this.layersByImageId[imageId] ??= { mask: [], region: [] });
    },
    clearStrokes(imageId, layer) {
        this.getLayers(imageId)[layer] = [];
        document.querySelector(`unblur-brush[layer=${layer}]`)?.drawStrokes();
    },
};

customElements.define("unblur-brush", class extends HTMLElement {
    static observedAttributes = ["src", "image-id"];

    constructor() {
        super();
        this.attachShadow({ mode: "open" }).innerHTML = `
            <style>
                #tools { display: flex; flex-wrap: wrap; gap: 0.5em 1em; margin-bottom: 0.5em }
                label { display: flex; align-items: center; gap: 0.3em }
                input { accent-color: var(--color-accent); max-width: 6em }
                #viewport { overflow: auto; max-height: 70vh }
                #frame { position: relative }
                img { display: block; width: 100% }
                canvas { position: absolute; inset: 0; width: 100%; height: 100%; opacity: 0.5;
                    cursor: crosshair; touch-action: pinch-zoom }
            </style>
            <div id="tools">
                <label><input id="box" type="radio" name="tool"> Box</label>
                <label><input id="paint" type="radio" name="tool"> Paint</label>
                <label>Size <input id="size" type="range" min="1" max="60"></label>
                <label>Zoom <input id="zoom" type="range" min="1" max="8" value="1"></label>
                <label><input id="erase" type="checkbox"> Erase</label>
                <button id="undo">Undo</button>
            </div>
            <div id="viewport"><div id="frame"><img alt=""><canvas></canvas></div></div>`;
        this.image = this.findElement("img");
        this.canvas = this.findElement("canvas");
        this.image.onload = () => this.drawStrokes();
        this.findElement("#zoom").oninput = () => this.applyZoom();
        this.findElement("#undo").onclick = () => {
            this.strokes.pop();
            this.drawStrokes();
        };
        this.canvas.onpointerdown = (event) => this.startStroke(event);
        this.canvas.onpointermove = (event) => this.extendStroke(event);
        this.canvas.onpointerup = () => (this.activeStroke = null);
        this.canvas.onpointercancel = () => {  // the touch became a pinch
            if (this.activeStroke) this.strokes.pop();
            this.activeStroke = null;
            this.drawStrokes();
        };
    }

    get strokes() {
        return window.unblurBrush.getLayers(this.getAttribute("image-id"))[this.layer];
    }

    get layer() {
        return this.getAttribute("layer");
    }

    findElement(selector) {
        return this.shadowRoot.querySelector(selector);
    }

    attributeChangedCallback() {
        this.image.src = this.getAttribute("src") ?? "";
        const isRegion = this.layer === "region";
        this.findElement(isRegion ? "#box" : "#paint").checked = true;
        this.findElement("#size").value = isRegion ? 40 : 12;
        this.findElement("#zoom").value = 1;
        this.applyZoom();
        this.drawStrokes();
    }

    applyZoom() {
        this.findElement("#frame").style.width = `${100 * this.findElement("#zoom").value}%`;
    }

    startStroke(event) {
        if (!event.isPrimary || event.button !== 0) return;
        this.canvas.setPointerCapture(event.pointerId);
        this.activeStroke = {
            points: [],
            diameter: this.findElement("#size").value / this.canvas.clientWidth,
            is_eraser: this.findElement("#erase").checked,
            is_box: this.findElement("#box").checked,
        };
        this.strokes.push(this.activeStroke);
        this.extendStroke(event);
    }

    extendStroke(event) {
        if (!this.activeStroke || !event.isPrimary) return;
        const { left, top, width } = this.canvas.getBoundingClientRect();
        const [x, y] = [event.clientX - left, event.clientY - top];
        const { points, is_box } = this.activeStroke;
        if (is_box) points.splice(1);
        points.push([x / width, y / width]);
        this.drawStrokes();
    }

    drawStrokes() {
        const { naturalWidth, naturalHeight } = this.image;
        if (!naturalWidth) return;
        const scale = Math.ceil(1000 / Math.max(naturalWidth, naturalHeight));
        const width = (this.canvas.width = scale * naturalWidth);  // which also clears the canvas
        this.canvas.height = scale * naturalHeight;
        const context = this.canvas.getContext("2d");
        context.lineCap = context.lineJoin = "round";
        context.strokeStyle = context.fillStyle = this.layer === "region" ? "#00c2ff" : "#ff2d55";
        for (const { points, diameter, is_eraser, is_box } of this.strokes) {
            context.globalCompositeOperation = is_eraser ? "destination-out" : "source-over";
            if (is_box) {
                const [[x0, y0], [x1, y1]] = [points[0], points.at(-1)];
                context.fillRect(x0 * width, y0 * width, (x1 - x0) * width, (y1 - y0) * width);
                continue;
            }
            context.lineWidth = diameter * width;
            context.beginPath();
            context.moveTo(points[0][0] * width - 0.01, points[0][1] * width);  // a click is a dot
            for (const [x, y] of points) context.lineTo(x * width, y * width);
            context.stroke();
        }
    }
});
