# The experiments of Shibata et al., for scripts/paper.py.
#
# A row trains `model` for `method` on `data`, with the extra options in `train`, and is scored
# under `test` (by default `method`) at `angles`. `paper` is the published figure, where the text
# gives one; a `quoted` row is only that. A target's `each` repeats its rows for several models,
# and a list under `paper` then has one figure for each.

defaults: {model: "fasterrcnn:resnet50", data: coco, method: vanilla, train: "", angles: random}

data:
  coco: {source: coco, train: train, test: val, boxes: mask}
  voc: {source: VOCdevkit, train: trainval, test: test, boxes: corners}
  fruit: {source: null, train: train, test: null, boxes: corners}

scales:
  full:
    train: --recipe 1x
    new_head: ""
    scored_on: test
    # Any other model is first trained upright, backbone included.
    pretrained:
      "fasterrcnn:resnet50": fasterrcnn_resnet50_fpn
      "retinanet:resnet50": retinanet_resnet50_fpn
      "deformable_detr:resnet50": SenseTime/deformable-detr-with-box-refine-two-stage
  smoke:
    train: --recipe 1x --epochs 1 --batch-size 2
    new_head: --head-width 64 --head-depth 1
    pretrained: {}
    limit: 2
    # Two other images would hold none of the classes that these teach.
    scored_on: train
    size: 64
    backbones: [resnet50, resnet50_dcn, swin_t]

targets:
  table1:
    title: DA, TTA and feature pooling, trained on (a) COCO and (b) COCO-Rot
    rows:
      - {label: (a) Vanilla, train: --angles 0, paper: 15.8}
      - {label: (a) Vanilla + TTA4, train: --angles 0, test: tta4, paper: 24.7}
      - {label: (a) DA4, train: --angles 0 --augment da4, paper: 21.2}
      - {label: (a) DA4 + TTA4, train: --angles 0 --augment da4, test: tta4, paper: 24.3}
      - {label: (a) Ours16, method: ours16, train: --angles 0, paper: 21.3}
      - {label: (a) Ours16 + TTA4, method: ours16, train: --angles 0, test: ours16+tta4, paper: 26.3}
      - {label: (a) Ours16 + DA4, method: ours16, train: --angles 0 --augment da4, paper: 26.7}
      - {label: (a) Ours16 + DA4 + TTA4, method: ours16, train: --angles 0 --augment da4, test: ours16+tta4, paper: 26.5}
      - {label: (b) Vanilla, paper: 24.6}
      - {label: (b) Vanilla + TTA4, test: tta4, paper: 27.6}
      - {label: (b) DA4, train: --augment da4, paper: 24.8}
      - {label: (b) DA4 + TTA4, train: --augment da4, test: tta4, paper: 27.8}
      - {label: (b) Oracle DA4, train: --augment da4 --augment-boxes mask, paper: 24.8}
      - {label: (b) Oracle DA4 + TTA4, train: --augment da4 --augment-boxes mask, test: tta4, paper: 27.7}
      - {label: (b) Ours16, method: ours16, paper: 30.0}
      - {label: (b) Ours16 + TTA4, method: ours16, test: ours16+tta4, paper: 30.0}

  table2:
    title: (a) PASCAL VOC and Synthetic Fruit, and (b) VOC-Rot
    metrics: [AP50, AP75]
    rows:
      - {label: (a) VOC Ellipse+RU, quoted: true, paper: 81.6 / 58.0}
      - {label: (a) VOC Ours, data: voc, method: ours7@15, train: --angles 0 --train-backbone, angles: "0", paper: 89.6 / 69.4}
      - {label: (a) Fruit Ellipse+RU, quoted: true, paper: 95.8 / 93.2}
      - {label: (a) Fruit Ours, data: fruit, method: ours7@15, train: --angles 0 --train-backbone, angles: "0", paper: 96.7 / 93.6}
      - {label: (b) Vanilla, data: voc, paper: 64.9 / 35.6}
      - {label: (b) Vanilla + TTA4, data: voc, test: tta4, paper: 72.3 / 40.5}
      - {label: (b) Ours16, data: voc, method: ours16, paper: 77.3 / 45.7}
      - {label: (b) Ours16 + TTA4, data: voc, method: ours16, test: ours16+tta4, paper: 78.8 / 44.2}

  table3:
    title: Six detectors on COCO-Rot
    each: &detectors
      ["fasterrcnn:resnet50", "retinanet:resnet50", "fsaf:resnet50", "atss:resnet50", "yolof:resnet50", "deformable_detr:resnet50"]
    rows:
      - {label: Vanilla, paper: [24.6, 24.1, 24.6, 26.6, 24.4, 35.9]}
      - {label: DA4, train: --augment da4, paper: [24.8, 24.3, 24.9, 27.0, 24.6, 37.3]}
      - {label: Ours16, method: ours16, paper: [30.0, 29.6, 30.1, 32.2, 28.1, 39.5]}
      - {label: Vanilla + TTA4, test: tta4, paper: [27.6, 27.3, 27.3, 29.3, 26.9, 37.6]}
      - {label: Ours16 + TTA4, method: ours16, test: ours16+tta4, paper: [30.0, 29.5, 30.1, 32.0, 28.2, 39.2]}

  fig2:
    title: (c) Box occupancy, and (d) what loose boxes do to DA and TTA
    measure: occupancy
    rows:
      - {label: Vanilla, paper: 24.6}
      - {label: DA4, train: --augment da4, paper: 24.8}
      - {label: DA8, train: --augment da8}
      - {label: DA16, train: --augment da16}
      - {label: TTA4, test: tta4, paper: 27.6}
      - {label: TTA8, test: tta8}
      - {label: TTA16, test: tta16}
      - {label: DA4 + TTA4, train: --augment da4, test: tta4, paper: 27.8}
      - {label: DA8 + TTA8, train: --augment da8, test: tta8}
      - {label: DA16 + TTA16, train: --augment da16, test: tta16}

  fig3:
    title: (a) How far turned-back features drift, and (b) what upright detectors lose, by angle
    measure: drift
    each: ["fasterrcnn:resnet50", "fasterrcnn:swin_t"]
    rows:
      - {label: Upright, train: null, angles: "0:360:30"}

  fig6:
    title: More views, trained on COCO and on COCO-Rot
    metrics: &all [mAP, AP50, AP75]
    rows:
      - {label: COCO Vanilla, train: --angles 0, paper: 15.8}
      - {label: COCO Ours4, method: ours4, train: --angles 0}
      - {label: COCO Ours8, method: ours8, train: --angles 0}
      - {label: COCO Ours16, method: ours16, train: --angles 0, paper: 21.3}
      - {label: COCO-Rot Vanilla, paper: 24.6}
      - {label: COCO-Rot Ours4, method: ours4}
      - {label: COCO-Rot Ours8, method: ours8}
      - {label: COCO-Rot Ours16, method: ours16, paper: 30.0}

  fig7:
    title: Six backbones
    metrics: *all
    each:
      ["fasterrcnn:resnet50", "fasterrcnn:resnet50_dcn", "fasterrcnn:resnet101", "fasterrcnn:resnext101", "fasterrcnn:swin_t", "fasterrcnn:swin_s"]
    rows:
      - {label: Vanilla, paper: [24.6]}
      - {label: Ours4, method: ours4}
      - {label: Ours8, method: ours8}
      - {label: Ours16, method: ours16, paper: [30.0]}

  fig9:
    title: Three rotation sets, by angle
    metrics: *all
    rows:
      - {label: Set 1, train: --angles 0, angles: "0:360:15"}
      - {label: Set 2, method: ours5@45, train: --angles 0, angles: "0:360:15"}
      - {label: Set 3, method: ours16, train: --angles 0, angles: "0:360:15"}

  fig10:
    title: Feature pooling against TTA, by angle
    metrics: *all
    each: *detectors
    rows:
      - {label: Vanilla + TTA4, test: tta4, angles: "0:360:30"}
      - {label: Ours16, method: ours16, angles: "0:360:30"}
